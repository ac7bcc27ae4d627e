#include "kvstore/transport/network.h"

#include <utility>

#include "kvstore/transport/shm/connection.h"
#include "kvstore/transport/signal_free_thread.h"
#include "kvstore/transport/tls_session.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

// Room for a dialer to every possible server, and for two more sockets to monitor each.
constexpr int kMaxSockets = 3 * kMaxPartitions + 64;

}  // namespace

Channel::Channel(Purpose purpose, const Credentials& credentials)
    : purpose_(purpose), has_private_secret_(credentials.is_private) {
  context_.set(zmq::ctxopt::max_sockets, kMaxSockets);
  if (purpose == Purpose::kData && credentials.shares_memory) {
    shared_memory_ = std::make_unique<SharedMemory>();
  }
  if (credentials.secret.empty()) return;
  using Mechanism = JobKeys::Mechanism;
  const Mechanism for_data = credentials.same_host ? Mechanism::kPassword : Mechanism::kTls;
  keys_.emplace(credentials.secret, purpose == Purpose::kData ? for_data : Mechanism::kCurve);
}

Channel::~Channel() {
  if (!zap_.joinable()) return;
  context_.shutdown();
  zap_.join();
}

Arena* Channel::arena() { return shared_memory_ ? shared_memory_->arena.get() : nullptr; }

const TlsContext& Channel::tls() {
  std::call_once(tls_made_, [this] {
    if (keys_) tls_ = std::make_unique<TlsContext>(keys_->tls_key());
  });
  return *tls_;
}

void Channel::SetIoThreads(size_t threads) {
  context_.set(zmq::ctxopt::io_threads, static_cast<int>(threads));
}

void Channel::Secure(zmq::socket_t& socket, int port) {
  std::call_once(zap_started_, [this] {
    zmq::socket_t requests(context_, zmq::socket_type::rep);
    requests.set(zmq::sockopt::linger, 0);
    requests.bind("inproc://zeromq.zap.01");
    zap_ = SignalFreeThread(&JobKeys::ServeZap, &*keys_, std::move(requests));
  });
  keys_->SecureListener(socket, port);
}

}  // namespace kvtrain

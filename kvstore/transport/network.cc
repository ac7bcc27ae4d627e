#include "kvstore/transport/network.h"

#include <utility>

#include "kvstore/transport/shm/connection.h"
#include "kvstore/transport/signal_free_thread.h"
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
  const bool in_the_clear = purpose == Purpose::kData && credentials.same_host;
  keys_.emplace(credentials.secret,
                in_the_clear ? JobKeys::Mechanism::kPassword : JobKeys::Mechanism::kCurve);
}

Channel::~Channel() {
  if (!zap_.joinable()) return;
  context_.shutdown();
  zap_.join();
}

Arena* Channel::arena() { return shared_memory_ ? shared_memory_->arena.get() : nullptr; }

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

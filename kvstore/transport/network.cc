#include "kvstore/transport/network.h"

#include <pthread.h>

#include <csignal>
#include <utility>

#include "kvstore/transport/shm/connection.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

// A dialer for each of the most servers, and two more sockets to monitor it.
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
                in_the_clear ? JobKeys::Guard::kPassword : JobKeys::Guard::kCurve);
}

Channel::~Channel() {
  if (!zap_.joinable()) return;
  context_.shutdown();
  zap_.join();
}

Arena* Channel::arena() { return shared_memory_ ? shared_memory_->arena.get() : nullptr; }

void Channel::Guard(zmq::socket_t& socket, int port) {
  std::call_once(zap_started_, [this] {
    zmq::socket_t requests(context_, zmq::socket_type::rep);
    requests.set(zmq::sockopt::linger, 0);
    requests.bind("inproc://zeromq.zap.01");
    // The thread inherits the mask, so no signal interrupts it.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    zap_ = std::thread(&JobKeys::ServeZap, &*keys_, std::move(requests));
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  });
  keys_->GuardListener(socket, port);
}

}  // namespace kvtrain

#include "kvstore/transport/shm/shm_listener.h"

#include <sys/epoll.h>

#include <array>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain {
namespace {

// The listening socket's number in epoll events. Peers are numbered from 1.
constexpr uint64_t kListenerNumber = 0;
// A route is a zero byte and then the peer's number. ZeroMQ's own routes that start with a zero are
// shorter, so the two kinds cannot collide.
constexpr size_t kRouteBytes = 1 + sizeof(uint64_t);
// A real dialer sends the password at once, so only idle connections add up to this many.
constexpr size_t kMaxUnauthenticated = 64;

}  // namespace

std::unique_ptr<ShmListener> ShmListener::Open(SharedMemory& memory, std::string password,
                                               Descriptor socket) {
  auto shm_listener = std::make_unique<ShmListener>(memory, std::move(password), std::move(socket));
  const bool open =
      shm_listener->Watch(EPOLL_CTL_ADD, shm_listener->socket_.get(), kListenerNumber, false);
  return open ? std::move(shm_listener) : nullptr;
}

ShmListener::ShmListener(SharedMemory& memory, std::string password, Descriptor socket)
    : memory_(memory),
      password_(std::move(password)),
      socket_(std::move(socket)),
      events_(epoll_create1(EPOLL_CLOEXEC)) {}

bool ShmListener::Watch(int operation, int descriptor, uint64_t number, bool writable) {
  epoll_event event{.events = EPOLLIN | (writable ? EPOLLOUT : 0U), .data = {.u64 = number}};
  return epoll_ctl(events_.get(), operation, descriptor, &event) == 0;
}

void ShmListener::Accept() {
  Descriptor socket = AcceptPackets(socket_);
  if (!Watch(EPOLL_CTL_ADD, socket.get(), ++last_number_, false)) return;
  peers_[last_number_].connection =
      std::make_unique<SharedConnection>(memory_, std::move(socket), password_);
  unauthenticated_.insert(last_number_);
  if (unauthenticated_.size() > kMaxUnauthenticated) Remove(peers_.find(*unauthenticated_.begin()));
}

void ShmListener::Remove(Peers::iterator peer) {
  Watch(EPOLL_CTL_DEL, peer->second.connection->descriptor(), peer->first, false);
  unauthenticated_.erase(peer->first);
  peers_.erase(peer);
}

void ShmListener::UpdatePeer(Peers::iterator peer) {
  auto& [connection, awaits_writable] = peer->second;
  if (connection->authenticated()) unauthenticated_.erase(peer->first);
  if (connection->broken()) {
    Remove(peer);
  } else if (awaits_writable != connection->has_backlog()) {
    awaits_writable = !awaits_writable;
    Watch(EPOLL_CTL_MOD, connection->descriptor(), peer->first, awaits_writable);
  }
}

std::vector<Bytes> ShmListener::Receive(Route& route) {
  if (ready_.empty()) {
    std::array<epoll_event, 64> events;
    for (int count = epoll_wait(events_.get(), events.data(), events.size(), 0); count-- > 0;) {
      ready_.push_back(uint64_t{events[count].data.u64});
    }
  }
  while (!ready_.empty()) {
    const uint64_t number = ready_.back();
    ready_.pop_back();
    if (number == kListenerNumber) Accept();
    const auto peer = peers_.find(number);
    if (peer == peers_.end()) continue;
    std::vector<Bytes> parts = peer->second.connection->Receive();
    UpdatePeer(peer);
    if (parts.empty()) continue;
    route.assign(kRouteBytes, 0);
    StoreAt(route.data() + 1, 0, number);
    return parts;
  }
  return {};
}

bool ShmListener::Send(const Route& route, const Message& message) {
  if (route.size() != kRouteBytes || route[0] != 0) return false;
  const auto peer = peers_.find(LoadAt<uint64_t>(route.data() + 1, 0));
  if (peer == peers_.end()) return true;
  peer->second.connection->Send(message);
  UpdatePeer(peer);
  return true;
}

}  // namespace kvtrain

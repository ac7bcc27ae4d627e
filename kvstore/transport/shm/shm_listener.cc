#include "kvstore/transport/shm/shm_listener.h"

#include <sys/epoll.h>

#include <array>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain {
namespace {

// Guests count from 1.
constexpr uint64_t kOwnNumber = 0;
// A zero and then the guest's number. ZeroMQ keeps the routes that start so to itself, and makes
// only shorter ones.
constexpr size_t kRouteBytes = 1 + sizeof(uint64_t);
// A dialer shows the password at once, so only idle connections add up to this many.
constexpr size_t kMaxUntrusted = 64;

}  // namespace

std::unique_ptr<ShmListener> ShmListener::Open(SharedMemory& memory, const std::string& address,
                                               std::string password) {
  auto shm_listener = std::make_unique<ShmListener>(
      memory, std::move(password), ListenForPackets(SharedConnection::SocketNameOf(address)));
  const bool open =
      shm_listener->Watch(EPOLL_CTL_ADD, shm_listener->socket_.get(), kOwnNumber, false);
  return open ? std::move(shm_listener) : nullptr;
}

ShmListener::ShmListener(SharedMemory& memory, std::string password, Descriptor socket)
    : memory_(memory),
      password_(std::move(password)),
      socket_(std::move(socket)),
      events_(epoll_create1(EPOLL_CLOEXEC)) {}

bool ShmListener::Watch(int operation, int descriptor, uint64_t number, bool for_room) {
  epoll_event event{.events = EPOLLIN | (for_room ? EPOLLOUT : 0U), .data = {.u64 = number}};
  return epoll_ctl(events_.get(), operation, descriptor, &event) == 0;
}

void ShmListener::Admit() {
  Descriptor socket = AcceptPackets(socket_);
  if (!Watch(EPOLL_CTL_ADD, socket.get(), ++last_number_, false)) return;
  guests_[last_number_].connection =
      std::make_unique<SharedConnection>(memory_, std::move(socket), password_);
  untrusted_.insert(last_number_);
  if (untrusted_.size() > kMaxUntrusted) Remove(guests_.find(*untrusted_.begin()));
}

void ShmListener::Remove(Guests::iterator guest) {
  Watch(EPOLL_CTL_DEL, guest->second.connection->descriptor(), guest->first, false);
  untrusted_.erase(guest->first);
  guests_.erase(guest);
}

void ShmListener::Review(Guests::iterator guest) {
  auto& [connection, awaits_room] = guest->second;
  if (connection->trusted()) untrusted_.erase(guest->first);
  if (connection->broken()) {
    Remove(guest);
  } else if (awaits_room != connection->has_backlog()) {
    awaits_room = !awaits_room;
    Watch(EPOLL_CTL_MOD, connection->descriptor(), guest->first, awaits_room);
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
    if (number == kOwnNumber) Admit();
    const auto guest = guests_.find(number);
    if (guest == guests_.end()) continue;
    std::vector<Bytes> parts = guest->second.connection->Receive();
    Review(guest);
    if (parts.empty()) continue;
    route.assign(kRouteBytes, 0);
    StoreAt(route.data() + 1, 0, number);
    return parts;
  }
  return {};
}

bool ShmListener::Send(const Route& route, const Message& message) {
  if (route.size() != kRouteBytes || route[0] != 0) return false;
  const auto guest = guests_.find(LoadAt<uint64_t>(route.data() + 1, 0));
  if (guest == guests_.end()) return true;
  guest->second.connection->Send(message);
  Review(guest);
  return true;
}

}  // namespace kvtrain

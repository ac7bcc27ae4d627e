#include "kvstore/transport/poll.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

namespace kvtrain {

Wakeup::Wakeup() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

Wakeup::~Wakeup() { close(fd_); }

void Wakeup::Signal() const { eventfd_write(fd_, 1); }

void Wakeup::Clear() const {
  eventfd_t count = 0;
  eventfd_read(fd_, &count);
}

void Poll(std::span<zmq::pollitem_t> items, Time deadline) {
  const Time now = Clock::now();
  const Duration wait = std::clamp(deadline, now, now + std::chrono::hours(1)) - now;
  zmq_poll(items.data(), static_cast<int>(items.size()),
           std::chrono::ceil<std::chrono::milliseconds>(wait).count());
}

}  // namespace kvtrain

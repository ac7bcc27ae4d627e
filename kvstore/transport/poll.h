#pragma once

#include <span>
#include <zmq.hpp>

#include "kvstore/base/time.h"

namespace kvtrain {

// Lets any thread wake another thread from Poll.
class Wakeup {
 public:
  Wakeup();
  Wakeup(const Wakeup&) = delete;
  Wakeup& operator=(const Wakeup&) = delete;
  ~Wakeup();

  void Signal() const;
  void Clear() const;

  zmq::pollitem_t PollItem() const { return {nullptr, fd_, ZMQ_POLLIN, 0}; }

 private:
  int fd_;
};

// Returns when an item is readable, at the deadline, or early on a signal.
void Poll(std::span<zmq::pollitem_t> items, Time deadline);

inline bool IsReadable(const zmq::pollitem_t& item) { return (item.revents & ZMQ_POLLIN) != 0; }

}  // namespace kvtrain

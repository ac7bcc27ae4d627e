#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "kvstore/wire/message.h"

namespace kvtrain {

// Gathers replies into few messages for each worker, in order.
class ReplyBatcher {
 public:
  explicit ReplyBatcher(size_t workers) : workers_(workers) {}

  // Replies go to the connection on which the worker last sent. Without one they are dropped, and
  // the worker asks for them again.
  void SetRoute(size_t rank, const Route& route, bool shares_memory = false) {
    workers_[rank].route = route;
    workers_[rank].shares_memory = shares_memory;
  }

  void Add(size_t rank, proto::Reply reply, Bytes frame);
  // A receipt must follow every reply that came before it, so it ends its message.
  proto::Receipt& AddReceipt(size_t rank);

  std::vector<RoutedMessage> Take();

 private:
  struct Worker {
    Route route;
    bool shares_memory = false;
    // The index of the worker's latest message in `messages_`, and that message's frame bytes.
    std::optional<size_t> open;
    size_t bytes = 0;
  };

  Message& OpenMessage(size_t rank);

  std::vector<Worker> workers_;
  std::vector<RoutedMessage> messages_;
  std::vector<size_t> addressed_;
};

}  // namespace kvtrain

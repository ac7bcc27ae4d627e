#pragma once

#include <cstddef>
#include <vector>

#include "server/stores/store.h"

namespace kvtrain {

// What the partitions that one thread works on share.
struct Desk {
  struct Answer {
    size_t rank;
    proto::Reply reply;
    Bytes frame;
  };

  MemoryBudget& budget;
  Scratch scratch;
  // In order. The server's core takes them out.
  std::vector<Answer> answers;
};

}  // namespace kvtrain

#pragma once

#include <cstddef>
#include <span>

#include "kernels/portable.h"

namespace kvtrain {

// One of `count` nearly equal parts into which a worker cuts each batch, one for each of its
// processors. The first is the longest.
struct BatchPart {
  size_t First(size_t batch_size) const { return Boundary(index, batch_size); }
  size_t Size(size_t batch_size) const {
    return Boundary(index + 1, batch_size) - First(batch_size);
  }
  size_t MaxSize(size_t max_batch_size) const { return DivideRoundingUp(max_batch_size, count); }

  std::span<const size_t> Of(std::span<const size_t> batch) const {
    return batch.subspan(First(batch.size()), Size(batch.size()));
  }

  size_t Boundary(size_t part, size_t batch_size) const {
    return DivideRoundingUp(part * batch_size, count);
  }

  size_t index = 0;
  size_t count = 1;
};

}  // namespace kvtrain

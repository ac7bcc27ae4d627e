#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/portable.h"
#include "kernels/random.h"

namespace kvtrain {

// Numbers the distinct ids of a batch in the order of their first appearance. Unlike a general
// hash map it keeps its memory from batch to batch.
class IdMerger {
 public:
  // The numbers are 32 bits wide.
  static constexpr size_t kMaxIds = size_t{1} << 31;

  // Starts a batch of at most `count` ids.
  void Reset(size_t count);

  // Adds `count` ids, which may lie at any alignment, and calls visit(i, number) for each in turn.
  template <typename Visit>
  void AddEach(const void* ids, size_t count, Visit visit) {
    // Locals, which the compiler need not read again after each of the visitor's stores.
    uint32_t* const slots = slots_.data();
    uint64_t* const distinct = distinct_.data();
    const size_t mask = slots_.size() - 1;
    uint32_t size = size_;
    for (size_t i = 0; i < count; ++i) {
      const auto id = LoadAt<uint64_t>(ids, i);
      // An empty slot is read as the next number, whose id is stored beforehand. So the only branch
      // is on a collision, and not on whether the id is new, which no processor can predict.
      distinct[size] = id;
      size_t place = Scramble(~id) & mask;
      while (distinct[std::min(slots[place], size)] != id) place = (place + 1) & mask;
      const uint32_t number = slots[place] = std::min(slots[place], size);
      size += number == size ? 1 : 0;
      visit(i, number);
    }
    size_ = size;
  }

  std::span<const uint64_t> distinct() const { return {distinct_.data(), size_}; }

 private:
  static constexpr uint32_t kEmpty = ~uint32_t{0};

  std::vector<uint32_t> slots_;
  std::vector<uint64_t> distinct_;
  uint32_t size_ = 0;
};

}  // namespace kvtrain

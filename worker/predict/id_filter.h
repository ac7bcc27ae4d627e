#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/random.h"

namespace kvtrain {

// A Bloom filter of 2 to 4 bytes an id. An id's bits share a word, so a test is one read. It errs
// for less than 1% of the ids that it lacks.
class IdFilter {
 public:
  struct Key {
    explicit Key(int64_t id) : hash(Scramble(id)) {
      for (const int shift : {40, 46, 52, 58}) bits |= uint64_t{1} << (hash >> shift & 63);
    }

    uint64_t hash;
    uint64_t bits = 0;
  };

  // It must be assigned before MayHave.
  IdFilter() = default;
  explicit IdFilter(std::span<const std::span<const int64_t>> lists) {
    size_t count = 0;
    for (const std::span<const int64_t> ids : lists) count += ids.size();
    words_.resize(std::bit_ceil(1 + count / 4));
    for (const std::span<const int64_t> ids : lists) {
      for (const int64_t id : ids) {
        const Key key(id);
        words_[WordOf(key)] |= key.bits;
      }
    }
  }

  bool MayHave(const Key& key) const { return (words_[WordOf(key)] & key.bits) == key.bits; }

 private:
  size_t WordOf(const Key& key) const { return key.hash & (words_.size() - 1); }

  std::vector<uint64_t> words_;
};

}  // namespace kvtrain

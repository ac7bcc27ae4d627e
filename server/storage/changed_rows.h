#pragma once

#include <cstdint>
#include <vector>

#include "server/storage/store.h"

namespace kvtrain {

// Answers a worker that has prefetched rows of a table or a collection with those that have changed
// since. It knows only the ids of the last round, as a Bloom filter, and sends every row whenever
// that cannot tell. So it is a cache, which a replica need not have.
class ChangedRows {
 public:
  // Notes a round that took the rows from version `before` to `after`, and evicted none. It does
  // nothing until there has been a Read.
  void Record(const KeyLayout& layout, const Round& round, uint64_t before, uint64_t after);

  // `held` is the version of the rows that the worker has, or 0.
  Bytes Read(const KeyLayout& layout, Store& store, PullSpec pull, const Bytes& ids, uint64_t held,
             uint64_t version, Arena* arena, proto::Reply& reply);

 private:
  size_t BitOf(size_t table, uint64_t id) const;
  // Returns a frame of those ids that the round may have changed, and sets their bits in `bitmap`.
  Bytes Filter(const KeyLayout& layout, const Bytes& ids, std::vector<uint8_t>& bitmap) const;

  bool in_use_ = false;
  uint64_t before_ = 0;
  uint64_t after_ = 0;
  std::vector<uint8_t> filter_;
};

}  // namespace kvtrain

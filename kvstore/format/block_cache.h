#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kvstore/blob/blob.h"

namespace kvtrain {

// The blocks of some files that were read last, so that many small reads cost few requests.
class BlockCache : public std::enable_shared_from_this<BlockCache> {
 public:
  BlockCache(size_t block_bytes, size_t blocks) : block_bytes_(block_bytes), blocks_(blocks) {}

  // Reads of less than a block go through the cache.
  std::shared_ptr<const blob::Reader> Wrap(std::shared_ptr<const blob::Reader> file);

 private:
  class CachedFile;

  struct Block {
    std::shared_ptr<const blob::Reader> file;
    uint64_t offset;
    std::vector<std::byte> bytes;
  };

  absl::Status Read(const std::shared_ptr<const blob::Reader>& file, uint64_t offset,
                    std::span<std::byte> out);

  const size_t block_bytes_;
  const size_t blocks_;
  std::mutex mutex_;
  // The most recently used first.
  std::list<Block> held_;
};

}  // namespace kvtrain

// Reads a checkpoint together with those that it builds on, in bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kvstore/checkpoint/chain.h"
#include "kvstore/format/block_cache.h"
#include "kvstore/format/manifest.h"
#include "kvstore/format/saved_shard.h"
#include "kvstore/format/shard_image.h"

namespace kvtrain::checkpoint {

// Keys are named as in the manifest. Damage is DataLoss, and names the file. One thread at a time
// may use a reader and its sources.
class Reader {
 public:
  // Whether the caller will go back and forth among all partitions, or take them one by one.
  enum class Access : uint8_t { kByKey, kByPartition };

  static absl::StatusOr<Reader> Open(const std::filesystem::path& checkpoint);
  Reader(std::shared_ptr<const Chain> chain, Access access);

  const Manifest& manifest() const { return chain_->manifest(); }

  // Checks every partition's file of the chain against its checksum.
  absl::Status Verify();

  // A chunk of a dense key.
  absl::StatusOr<ShardImage> Chunk(const std::string& key, uint64_t chunk);
  // Checks that the chunk's tensors are there, without reading them.
  absl::Status CheckChunk(const std::string& key, uint64_t chunk);
  // The rows that these partitions have of a table or row-sparse key, as one whole image.
  absl::StatusOr<ShardImage> Partitions(const std::string& key,
                                        std::span<const uint32_t> partitions);
  // All rows of such a key. The source holds no rows itself, and a cursor holds about 32 MB at
  // most. In a checkpoint of version 1, a cursor sorts all ids, and the files are mapped.
  absl::StatusOr<std::unique_ptr<RowSource>> Rows(const std::string& key);

 private:
  struct File {
    std::filesystem::path path;
    std::shared_ptr<const blob::Reader> bytes;
    std::shared_ptr<const TensorIndex> index;
    // Set once it is mapped, for reads of single rows.
    bool is_mapped = false;
  };

  absl::StatusOr<File*> OpenFile(size_t age, uint32_t partition);
  static absl::StatusOr<SavedShard> ReadShard(const File& file, const KeyLayout& layout,
                                              uint64_t chunk);

  std::shared_ptr<const Chain> chain_;
  std::shared_ptr<BlockCache> cache_;
  size_t max_open_files_;
  // By age and partition.
  std::map<std::pair<size_t, uint32_t>, File> files_;
};

}  // namespace kvtrain::checkpoint

// Reads a checkpoint together with those that it builds on, in bounded memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/format/manifest.h"
#include "kvstore/format/shard_image.h"

namespace kvtrain::checkpoint {

// Keys are named as in the manifest. Damage is DataLoss, and names the file. One thread at a time
// may use a reader and its sources, which it must outlive.
class Reader {
 public:
  static absl::StatusOr<Reader> Open(const std::filesystem::path& checkpoint);

  const Manifest& manifest() const;

  // Checks every partition's file of the chain against its checksum.
  absl::Status Verify();

  // A chunk of a dense key.
  absl::StatusOr<ShardImage> Chunk(const std::string& key, uint64_t chunk);
  // All rows of a table or row-sparse key, from all partitions. The source holds no rows itself,
  // and a cursor holds about 32 MB at most.
  absl::StatusOr<std::unique_ptr<RowSource>> Rows(const std::string& key);
};

}  // namespace kvtrain::checkpoint

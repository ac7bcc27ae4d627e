#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/format/manifest.h"
#include "kvstore/format/tensor_index.h"

namespace kvtrain::checkpoint {

// A checkpoint and those that it builds on. It holds no file open, and is thread-safe.
class Chain {
 public:
  struct Link {
    std::filesystem::path path;
    // Only the first link's has its keys.
    Manifest manifest;
  };

  // Reads the manifests. A base that is missing, or is another than was saved, is DataLoss.
  static absl::StatusOr<std::shared_ptr<const Chain>> Open(const std::filesystem::path& checkpoint);

  // The checkpoint itself first, and a whole one last. A link's place is its age.
  const std::vector<Link>& links() const { return links_; }
  const Manifest& manifest() const { return links_.front().manifest; }
  // How many of the links have a file that the partition needs.
  size_t DepthOf(uint32_t partition) const;

  // Checks the partition's files against their checksums.
  absl::Status Verify(uint32_t partition) const;
  // The header of a partition's file, which is read from `file` only the first time.
  absl::StatusOr<std::shared_ptr<const TensorIndex>> IndexOf(size_t age, uint32_t partition,
                                                             const blob::Reader& file) const;

 private:
  std::vector<Link> links_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<size_t, uint32_t>, std::shared_ptr<const TensorIndex>> indexes_;
};

// When a save writes all rows, rather than those that have changed.
struct ChainLimits {
  // The most checkpoints in a chain. A local one of a large model may have more, up to so many
  // partition files: `kvtrain serve` maps each, and Linux allows a process 65,530 mappings.
  size_t links = 10;
  size_t files = 9600;
  // The most that its later checkpoints may add up to, as a share of the whole one.
  double growth = 0.5;
  // Tables whose values are smaller than this, or than the dense keys', save too little to be worth
  // depending on another checkpoint.
  uint64_t min_row_bytes = 256 << 10;
  double min_row_share = 0.5;
};

// The manifest of `checkpoint`, if the next save may build on it. That needs a chain that is within
// the limits, and whose files are all there at their sizes.
std::optional<Manifest> ReadAsBase(const std::filesystem::path& checkpoint,
                                   const ChainLimits& limits);

}  // namespace kvtrain::checkpoint

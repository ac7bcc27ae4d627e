#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/format/manifest.h"
#include "worker/predict/mapped_model.h"

namespace kvtrain {

// Maps one checkpoint after another. It keeps the last one's chain, so a checkpoint that builds on
// that costs only its own files.
class CheckpointMapper {
 public:
  // Damage is DataLoss, and names the file.
  absl::StatusOr<MappedModel> Map(const std::filesystem::path& checkpoint,
                                  const checkpoint::Manifest& manifest);

 private:
  struct Link;

  absl::StatusOr<std::shared_ptr<Link>> LinkOf(const std::filesystem::path& checkpoint,
                                               const checkpoint::Manifest& manifest) const;
  // Null unless the last chain has a checkpoint with this name and checksum.
  std::shared_ptr<Link> FindLink(const checkpoint::Manifest::Base& identity) const;

  // It is kept after a failure too, so that another attempt reads only the files that were not
  // whole.
  std::shared_ptr<Link> last_;
};

}  // namespace kvtrain

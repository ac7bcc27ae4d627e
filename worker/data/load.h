#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"

namespace kvtrain {

// The data flags of `kvtrain train`, under their names. Paths may be files, globs or folders.
struct DataOptions {
  std::string train;
  std::string train_labels;
  std::string valid;
  std::string valid_labels;
  double valid_fraction = 0;
  std::string format;
  std::string label_map;
  uint64_t seed = 0;
};

struct Data {
  Dataset train;
  // May be empty.
  Dataset valid;
  std::vector<std::string> classes;
};

// The mistakes that show without opening a file.
absl::Status CheckDataOptions(const DataOptions& options);

absl::StatusOr<Data> LoadData(const DataOptions& options);

}  // namespace kvtrain

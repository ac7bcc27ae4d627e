#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/metrics/position.h"
#include "worker/models/description.h"
#include "worker/models/model.h"
#include "worker/train/run_identity.h"

namespace kvtrain {

// What a worker of `kvtrain train` keeps in a checkpoint's `extra`.
struct SavedRun {
  // Nothing for the `extra` of another program.
  static absl::StatusOr<std::optional<SavedRun>> FromJson(const std::string& extra);
  std::string ToJson() const;

  RunIdentity identity;
  roll::Position position;
  // The data was read by the rules of the checkpoint from which the run started.
  bool inherits = false;
  // The validation examples were held out unasked.
  bool held_out = false;
  roll::RunLength length = {};
  // From RunningStatistics::Save.
  std::vector<double> own_statistics;

  // With these, an export of the checkpoint can predict.
  ModelDescription description;
  std::vector<NamedTensor> mean_statistics;
};

ModelDescription DescribeModel(const Recipe& recipe, const Data& data);

}  // namespace kvtrain

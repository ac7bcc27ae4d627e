#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/loop/run_record.h"
#include "worker/models/description.h"
#include "worker/models/model.h"
#include "worker/models/recipes.h"

namespace kvtrain {

// What a worker of `kvtrain train` keeps in a checkpoint's `extra`.
struct SavedRun {
  // Returns nothing for the `extra` of another program.
  static absl::StatusOr<std::optional<SavedRun>> FromJson(const std::string& extra);
  // As FromJson, but that is an error. `checkpoints` is for its message.
  static absl::StatusOr<SavedRun> FromOwnJson(const std::string& extra,
                                              const std::string& checkpoints);
  std::string ToJson() const;

  loop::RunRecord record;
  // The data was read by the rules of the checkpoint from which the run started.
  bool inherits = false;
  // The validation examples were held out by default.
  bool held_out = false;
  // Data::fingerprint.
  uint64_t fingerprint = 0;
  // The records that the target statistics have counted, or empty if that is unknown.
  RecordSample counted = {};
  // From RunningStatistics::Save.
  std::vector<double> own_statistics;
  // From LocalSteps::Save, or empty in a run that has none.
  std::string local_steps = {};

  // With these two, an export of the checkpoint can predict.
  ModelDescription description;
  std::vector<NamedTensor> mean_statistics;
};

ModelDescription DescribeModel(const Recipe& recipe, const Data& data);

}  // namespace kvtrain

// What the loop keeps in a checkpoint, and where a run that resumes from it goes on.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>

#include "absl/status/statusor.h"
#include "worker/loop/data_spec.h"
#include "worker/metrics/position.h"

namespace kvtrain::loop {

struct RunRecord {
  // Ignores other keys, so a trainer may keep its own in the same object.
  static absl::StatusOr<RunRecord> FromJson(const nlohmann::json& json);
  nlohmann::json ToJson() const;

  // `fixed` and `adjustable` in one object.
  nlohmann::json AllSettings() const;

  Position position;
  RunLength length;
  // From the functions of those names in RunSettings.
  nlohmann::json fixed;
  nlohmann::json adjustable;
};

// The position from which `workers` go on after loading a checkpoint of `saved`, with no batch
// skipped or repeated. Without `same_validation`, the earlier epochs' figures are dropped. Returns
// an error if a run of this data and `length` has no such position.
absl::StatusOr<Position> ResumedPosition(Position saved, const DataSpec& data,
                                         const RunLength& length, size_t workers,
                                         bool same_validation);

}  // namespace kvtrain::loop

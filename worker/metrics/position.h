#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/options.h"
#include "worker/metrics/epoch_history.h"

namespace kvtrain::roll {

// The counters that are summed over a run's workers.
inline constexpr std::array kTrafficFields = {&Stats::bytes_pushed, &Stats::bytes_pulled,
                                              &Stats::bytes_saved, &Stats::retries,
                                              &Stats::nonfinite_blocks};
using Traffic = std::array<uint64_t, kTrafficFields.size()>;

// How far a run has come. It counts only work whose worker lived to tell of it.
struct Position {
  static Position AtStart(size_t workers);

  // For a checkpoint's `extra`.
  nlohmann::json ToJson() const;
  static absl::StatusOr<Position> FromJson(const nlohmann::json& json, size_t workers);

  // Of an example, in this epoch.
  double MeanLoss() const;
  bool IsBetweenEpochs() const;
  // Whether the parameters are those of an epoch that is better than any that has been saved.
  bool IsNewBest() const { return IsBetweenEpochs() && history.LastBeatsBest(); }

  bool operator==(const Position&) const = default;

  // Those that have been reviewed, and so the present one's index.
  uint64_t epoch = 0;
  uint64_t step = 0;

  // In this epoch: each share's finished batches, each rank's sum of losses, and their examples.
  std::vector<uint64_t> batches;
  std::vector<double> losses;
  uint64_t epoch_examples = 0;

  // Since the start. The time is that of training alone.
  uint64_t examples = 0;
  double seconds = 0;
  Traffic traffic{};
  EpochHistory history = {};
};

}  // namespace kvtrain::roll

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "kvstore/options.h"
#include "worker/metrics/epoch_history.h"

namespace kvtrain {

// The store's counters that are summed over a run's workers.
inline constexpr std::array kTrafficFields = {&Stats::bytes_pushed, &Stats::bytes_pulled,
                                              &Stats::bytes_saved, &Stats::retries,
                                              &Stats::nonfinite_blocks};
using Traffic = std::array<uint64_t, kTrafficFields.size()>;

// How far a run has come. It counts only the work that workers have reported, so the last batches
// of a worker that dies are trained on again.
struct Position {
  static Position AtStart(size_t workers, const Monitor& monitor = {});

  // The mean training loss of an example in this epoch.
  double MeanLoss() const;
  bool IsBetweenEpochs() const;
  // Whether the parameters are those of an epoch that is better than any that has been saved.
  bool IsNewBest() const { return IsBetweenEpochs() && history.LastBeatsBest(); }

  bool operator==(const Position&) const = default;

  // The number of complete epochs, which is the index of the present one.
  uint64_t epoch = 0;
  uint64_t step = 0;

  // In this epoch: each shard's finished batches, each rank's sum of losses, and their examples.
  std::vector<uint64_t> batches;
  std::vector<double> losses;
  uint64_t epoch_examples = 0;

  // Since the start. The time is that of training alone.
  uint64_t examples = 0;
  double seconds = 0;
  Traffic traffic{};
  EpochHistory history = {};

  // Where workers come and go, the shards divide this epoch from `first_example` of its order on,
  // in batches of this size. A size of 0 is the run's own.
  uint64_t first_example = 0;
  uint64_t batch_size = 0;
};

// Checkpoints store this form. As nlohmann::json expects, reading throws if it is malformed.
void to_json(nlohmann::json& json, const Position& position);
void from_json(const nlohmann::json& json, Position& position);
void to_json(nlohmann::json& json, const Evaluation& valid);
void from_json(const nlohmann::json& json, Evaluation& valid);

}  // namespace kvtrain

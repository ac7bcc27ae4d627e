#include "worker/loop/run_record.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "kvstore/base/status.h"

namespace kvtrain::loop {
namespace {

// Divides the epoch's finished batches among another number of shards, where that can be done
// exactly. Otherwise the epoch keeps its shards, and the workers take them in turn.
void Reshard(const DataSpec& data, size_t workers, Position& position) {
  std::vector<uint64_t>& batches = position.batches;
  const uint64_t done = std::accumulate(batches.begin(), batches.end(), uint64_t{0});
  if (Division division = data.DivisionAt(position); batches == data.shard_sizes(division)) {
    division.shards = workers;
    batches = data.shard_sizes(division);
  } else if (done == 0 || (data.round_robin && batches == RoundRobinSizes(done, batches.size()))) {
    batches = RoundRobinSizes(done, workers);
  }
  const double loss = std::accumulate(position.losses.begin(), position.losses.end(), 0.0);
  position.losses.assign(workers, 0);
  position.losses[0] = loss;
}

// Goes back to just before the last epoch's validation, so that it is made again.
void ReopenLastEpoch(const DataSpec& data, Position& position) {
  --position.epoch;
  position.batches = data.shard_sizes(data.DivisionAt(position));
  position.losses[0] = position.history.last.train_loss;
  position.epoch_examples = 1;
}

}  // namespace

absl::StatusOr<RunRecord> RunRecord::FromJson(const nlohmann::json& json) try {
  RunRecord record{json.at("position").get<Position>(),
                   {json.at("epochs"), json.value("patience", uint64_t{0})},
                   json.at("fixed"),
                   json.at("adjustable")};
  record.length.patience_steps = json.value("patience_steps", record.length.patience_steps);
  if (record.position.batches.empty() || !record.fixed.is_object() ||
      !record.adjustable.is_object()) {
    return Invalid("the checkpoint's record of its run is malformed");
  }
  return record;
} catch (const nlohmann::json::exception& error) {
  return Invalid("the checkpoint's record of its run cannot be read: ", error.what());
}

nlohmann::json RunRecord::ToJson() const {
  return {{"position", position},
          {"epochs", length.epochs},
          {"patience", length.patience},
          {"patience_steps", length.patience_steps},
          {"fixed", fixed},
          {"adjustable", adjustable}};
}

nlohmann::json RunRecord::AllSettings() const {
  nlohmann::json all = adjustable;
  all.update(fixed);
  return all;
}

absl::StatusOr<Position> ResumedPosition(Position saved, const DataSpec& data,
                                         const RunLength& length, size_t workers,
                                         bool same_validation) {
  // Release 0.1 saved no figures with which a run could end between two epochs.
  const bool has_figures = saved.IsBetweenEpochs() && saved.history.last.epoch == saved.epoch;
  if (const uint64_t reached = saved.epoch + (has_figures ? 0 : 1); reached > length.epochs)
    return Invalid("the run is in epoch ", reached, ", so it cannot end after ", length.epochs);
  if ((saved.first_example > 0 && saved.first_example >= data.examples) ||
      !std::ranges::equal(saved.batches, data.shard_sizes(data.DivisionAt(saved)),
                          std::less_equal()))
    return Invalid("the run has had more batches in this epoch than the data holds");

  if (saved.losses.size() != workers) Reshard(data, workers, saved);
  if (!same_validation) {
    if (has_figures && saved.epoch > 0) ReopenLastEpoch(data, saved);
    saved.history = {};
  }
  return saved;
}

}  // namespace kvtrain::loop

#include "worker/loop/elastic_plan.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace kvtrain::loop {
namespace {

// The batches at the start of the epoch's order that are all done.
uint64_t BatchesWithoutGap(const Plan& plan) {
  const size_t shards = plan.shard_sizes.size();
  uint64_t first_open = UINT64_MAX;
  for (size_t shard = 0; shard < shards; ++shard) {
    first_open = std::min(first_open, plan.position.batches[shard] * shards + shard);
  }
  return first_open;
}

// Moves the start of the division up to the first batch that is not done. A lost worker leaves a
// gap, and the batches beyond it are then trained on, and counted, again.
void DropFinishedBatches(uint64_t batch_size, Plan& plan) {
  Position& position = plan.position;
  position.first_example += BatchesWithoutGap(plan) * batch_size;
  if (position.epoch_examples <= position.first_example) return;
  const double kept =
      static_cast<double>(position.first_example) / static_cast<double>(position.epoch_examples);
  for (double& loss : position.losses) loss *= kept;
  position.examples -= position.epoch_examples - position.first_example;
  position.epoch_examples = position.first_example;
}

}  // namespace

void GrantStopWishes(const RunSpec& spec, const Plan& last, std::span<const WorkerStatus> statuses,
                     Plan& next) {
  size_t staying = 0;
  bool any_leaves = false;
  // A worker that has just entered may still need the state of one that wants to leave.
  bool all_finished = true;
  for (const WorkerStatus& status : statuses) {
    if (!status.present) continue;
    next.stopping |= status.wish == StopWish::kStop;
    any_leaves |= status.wish != StopWish::kNone;
    staying += status.wish == StopWish::kNone ? 1 : 0;
    all_finished &= status.finished;
  }
  next.stopping |= any_leaves && staying < spec.min_to_stay;
  const bool is_between_steps = last.phase == TrainPhase::kTrain || last.phase == TrainPhase::kPoll;
  if (next.stopping || !all_finished || !is_between_steps) return;
  if (std::ranges::count(statuses, StopWish::kLeave, &WorkerStatus::wish) == 0) return;
  // The replacement may never come.
  next.saves_before_leave = staying < spec.min_workers && !last.saves_before_leave;
  for (size_t rank = 0; rank < statuses.size() && !next.saves_before_leave; ++rank) {
    if (statuses[rank].wish == StopWish::kLeave) next.present[rank] = 0;
  }
}

// Batch norm refuses a batch of one example.
uint64_t BatchSizeFor(size_t workers, size_t starting_workers, uint64_t own_size) {
  return std::max((own_size * starting_workers + workers / 2) / workers,
                  std::min<uint64_t>(own_size, 2));
}

// An asynchronous worker's batch is a step by itself.
uint64_t BatchSizeFor(size_t workers, const RunSpec& spec) {
  const auto& [data, starting_workers] = *spec.elastic;
  if (spec.async || !data.rebatches) return data.batch_size;
  return BatchSizeFor(std::max(workers, spec.min_workers), starting_workers, data.batch_size);
}

void DivideAmongPresent(const RunSpec& spec, Plan& plan) {
  if (!spec.elastic || spec.access == ShardAccess::kOwnerOnly) return;
  std::vector<size_t> ranks = plan.PresentRanks();
  if (ranks == plan.owners) return;
  const DataSpec& data = spec.elastic->data;
  Position& position = plan.position;
  if (std::ranges::max(position.batches) > 0) {
    // Asynchronous shards advance unevenly, and their workers help each other anyway.
    if (!data.round_robin || data.examples == 0 || spec.async) return;
    DropFinishedBatches(data.DivisionAt(position).batch_size, plan);
  }
  position.batch_size = BatchSizeFor(ranks.size(), spec);
  position.batches.assign(ranks.size(), 0);
  plan.shard_sizes = data.shard_sizes(data.DivisionAt(position));
  plan.owners = std::move(ranks);
}

}  // namespace kvtrain::loop

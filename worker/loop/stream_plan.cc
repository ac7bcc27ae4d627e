#include "worker/loop/stream_plan.h"

#include <utility>

namespace kvtrain::loop {
namespace {

void RecordPublishing(const Plan& last, const PhaseResult& result, Plan& next) {
  const auto step = static_cast<int64_t>(next.position.step);
  int64_t& published = next.stream.published_step;
  if (result.background_step >= 0) published = result.background_step;
  if (last.phase == TrainPhase::kBegin) published = step > 0 ? step : -1;
  if (last.phase == TrainPhase::kSave)
    published = result.checkpoint != 0 || result.background_step == step ? step : -1;
}

// A worker that has only just entered reads the segment when it needs a batch.
bool HaveAllRead(const Plan& last, std::span<const WorkerStatus> statuses) {
  for (size_t rank = 0; rank < statuses.size(); ++rank) {
    if (last.present[rank] != 0 && statuses[rank].present && !statuses[rank].finished) return false;
  }
  return true;
}

TrainPhase PhaseBetweenSegments(const Plan& next) {
  if (!next.stopping && !next.stream.has_ended) return TrainPhase::kPoll;
  return std::cmp_equal(next.position.step, next.stream.published_step) ? TrainPhase::kExport
                                                                        : TrainPhase::kSave;
}

TrainPhase PhaseAfter(const Plan& last, std::span<const WorkerStatus> statuses,
                      const PhaseResult& result, const Plan& next) {
  switch (last.phase) {
    case TrainPhase::kPoll:
      if (result.publishes) return TrainPhase::kSave;
      return result.segment.empty() || next.stopping ? PhaseBetweenSegments(next)
                                                     : TrainPhase::kRead;
    case TrainPhase::kRead:
      return HaveAllRead(last, statuses) ? TrainPhase::kTrain : PhaseBetweenSegments(next);
    case TrainPhase::kTrain:
      return next.position.batches == next.shard_sizes ? TrainPhase::kEndEpoch : TrainPhase::kTrain;
    case TrainPhase::kExport:
      return last.stopping ? TrainPhase::kStopped : TrainPhase::kFinished;
    case TrainPhase::kStopped:
    case TrainPhase::kFinished:
      return last.phase;
    default:
      return PhaseBetweenSegments(next);
  }
}

}  // namespace

void AdvanceStream(const Plan& last, std::span<const WorkerStatus> statuses,
                   const PhaseResult* result, Plan& next) {
  if (result != nullptr) {
    RecordPublishing(last, *result, next);
    next.stream.has_ended |= result->stream_ended;
  }
  // With only the last save and the export left, finishing keeps more than stopping would.
  if (next.stream.has_ended && !last.stopping) next.stopping = false;
  if (result == nullptr) {
    if (last.phase == TrainPhase::kRead) next.phase = PhaseBetweenSegments(next);
    return;
  }
  next.phase = PhaseAfter(last, statuses, *result, next);
  if (next.phase != TrainPhase::kRead) return;
  next.stream.segment = result->segment;
  next.shard_sizes = result->shard_sizes;
  if (result->batch_size == 0) return;
  next.owners = last.PresentRanks();
  next.position.batches.assign(next.owners.size(), 0);
  next.position.batch_size = result->batch_size;
}

}  // namespace kvtrain::loop

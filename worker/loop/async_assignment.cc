#include "worker/loop/async_assignment.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

namespace kvtrain::loop {
namespace {

constexpr double kForever = std::numeric_limits<double>::infinity();
// The time between syncs grows to this many times the longest step or sync, up to a limit that
// bounds how long a request to stop goes unheard.
constexpr double kIntervalPerDelay = 10;
constexpr double kMaxIntervalSeconds = 10;
// A slow worker is given only this fraction of what it could do, so that it is seldom the last.
constexpr double kSlowWorkersLoad = 0.75;
// A worker too slow to be given a batch is tried again after this many times its step.
constexpr double kRestPerStep = 20;
// The assumed cost of reading past a streamed batch, relative to training on it.
constexpr double kSkipCost = 0.5;

class SpeedBasedAssigner {
 public:
  // `speeds` are by rank, in batches a second, and 0 for workers that are away.
  SpeedBasedAssigner(const RunSpec& spec, Plan& plan, std::vector<double> speeds)
      : spec_(spec), plan_(plan), speeds_(std::move(speeds)), readers_(plan.shard_sizes.size()) {}

  void Assign(const Plan& last) {
    ChooseReaders(last);
    for (const std::vector<size_t>& readers : readers_) {
      for (const size_t rank : readers) top_speed_ = std::max(top_speed_, speeds_[rank]);
    }
    const double seconds = SecondsUntilSync();
    for (size_t shard = 0; shard < readers_.size(); ++shard) {
      if (!readers_[shard].empty()) AssignShard(shard, seconds);
    }
  }

 private:
  bool IsSlow(size_t rank) const { return speeds_[rank] < top_speed_ / 2; }
  double Load(size_t rank) const { return IsSlow(rank) ? kSlowWorkersLoad : 1; }
  bool IsSequential() const { return spec_.access == ShardAccess::kSequential; }

  double SecondsToFinish(size_t shard) const {
    double speed = 0;
    for (const size_t rank : readers_[shard]) speed += Load(rank) * speeds_[rank];
    return speed > 0 ? static_cast<double>(plan_.BatchesLeft(shard)) / speed : kForever;
  }

  // Each worker reads its own shard while that lasts, and then the one that would end last.
  void ChooseReaders(const Plan& last) {
    std::vector<size_t> helpers;
    for (size_t rank = 0; rank < speeds_.size(); ++rank) {
      const size_t own = plan_.OwnShard(rank);
      const bool has_own = own < readers_.size() && plan_.BatchesLeft(own) > 0;
      if (speeds_[rank] > 0) (has_own ? readers_[own] : helpers).push_back(rank);
    }
    if (spec_.access == ShardAccess::kOwnerOnly) return;
    SortFastestFirst(helpers);
    for (const size_t rank : helpers) {
      const std::optional<size_t> shard = ShardToHelp(rank, last.ranges[rank]);
      if (!shard) continue;
      // The shard's owner would have to read past all that its helpers do.
      if (IsSequential()) {
        std::erase_if(readers_[*shard],
                      [&](size_t other) { return plan_.OwnShard(other) == *shard; });
      }
      readers_[*shard].push_back(rank);
    }
    for (std::vector<size_t>& readers : readers_) SortFastestFirst(readers);
  }

  void SortFastestFirst(std::vector<size_t>& ranks) const {
    std::ranges::stable_sort(ranks, std::greater(), [&](size_t rank) { return speeds_[rank]; });
  }

  // A shard of unknown size has one reader, since a second range might lie beyond its end.
  bool TakesHelp(size_t shard) const {
    return plan_.BatchesLeft(shard) > 0 &&
           (plan_.shard_sizes[shard] != kUnknownSize || readers_[shard].empty());
  }

  std::optional<size_t> ShardToHelp(size_t rank, const BatchRange& before) const {
    if (IsSequential() && before.count > 0 && TakesHelp(before.shard)) return before.shard;
    std::optional<size_t> chosen;
    for (size_t shard = 0; shard < readers_.size(); ++shard) {
      if (!TakesHelp(shard)) continue;
      if (IsSequential() && SecondsToFinish(shard) <= SecondsToTakeOver(rank, shard)) continue;
      if (!chosen || SecondsToFinish(shard) > SecondsToFinish(*chosen)) chosen = shard;
    }
    return chosen;
  }

  // The time for `rank` to read up to the shard's position, and to finish it with other helpers.
  double SecondsToTakeOver(size_t rank, size_t shard) const {
    double speed = speeds_[rank];
    for (const size_t other : readers_[shard])
      speed += plan_.OwnShard(other) == shard ? 0 : speeds_[other];
    const auto skipped = static_cast<double>(plan_.position.batches[shard]);
    return kSkipCost * skipped / speeds_[rank] +
           static_cast<double>(plan_.BatchesLeft(shard)) / speed;
  }

  // The sync comes early when a shard runs out, so that its readers can help with the others.
  double SecondsUntilSync() const {
    double delay = plan_.sync_seconds;
    double earliest = kForever;
    double latest = 0;
    for (size_t shard = 0; shard < readers_.size(); ++shard) {
      if (readers_[shard].empty()) continue;
      delay = std::max(delay, 1 / speeds_[readers_[shard].back()]);
      earliest = std::min(earliest, SecondsToFinish(shard));
      latest = std::max(latest, SecondsToFinish(shard));
    }
    const double usual = Seconds(spec_.sync_interval);
    return std::min({std::max(usual, std::min(kIntervalPerDelay * delay, kMaxIntervalSeconds)),
                     std::max(earliest, std::min(latest, usual / 4)),
                     static_cast<double>(StepsToCheckpoint(spec_, plan_.position)) / top_speed_});
  }

  // How many batches each of the shard's readers gets.
  std::vector<uint64_t> CountsOf(size_t shard, double seconds, bool finishes) const {
    const std::vector<size_t>& readers = readers_[shard];
    const double span = finishes ? SecondsToFinish(shard) : seconds;
    std::vector<uint64_t> counts(readers.size());
    uint64_t left = plan_.BatchesLeft(shard);
    for (size_t i = readers.size(); i-- > 0;) {
      const size_t rank = readers[i];
      auto count = static_cast<uint64_t>(Load(rank) * speeds_[rank] * span);
      if (i == 0 && !IsSlow(rank)) count = std::max<uint64_t>(count, 1);
      // A shard's only reader gets all of it, and is stopped by its time limit.
      if (i == 0 && (finishes || (readers.size() == 1 && count > 0))) count = left;
      counts[i] = std::min({count, left, StepsToCheckpoint(spec_, plan_.position)});
      left -= counts[i];
    }
    return counts;
  }

  // Only a shard's last range gets a time limit, since cutting any other would leave a gap.
  void AssignShard(size_t shard, double seconds) {
    // Running a little over is better than another sync for the last few batches.
    const bool finishes = SecondsToFinish(shard) <= 1.25 * seconds;
    const std::vector<uint64_t> counts = CountsOf(shard, seconds, finishes);
    uint64_t first = plan_.position.batches[shard];
    std::optional<size_t> last;
    for (size_t i = 0; i < counts.size(); first += counts[i++]) {
      if (counts[i] == 0) continue;
      last = readers_[shard][i];
      plan_.ranges[*last] = {shard, first, counts[i]};
      plan_.steps = std::max(plan_.steps, counts[i]);
    }
    if (last)
      plan_.ranges[*last].seconds = seconds * (finishes && !IsSlow(*last) ? 2 : Load(*last));
  }

  const RunSpec& spec_;
  Plan& plan_;
  const std::vector<double> speeds_;
  // By shard, the ranks that read it.
  std::vector<std::vector<size_t>> readers_;
  double top_speed_ = 0;
};

double ShortestBatchSeconds(const Plan& plan) {
  double shortest = kForever;
  for (size_t rank = 0; rank < plan.present.size(); ++rank) {
    if (plan.present[rank] != 0 && plan.seconds_per_batch[rank] > 0)
      shortest = std::min(shortest, plan.seconds_per_batch[rank]);
  }
  return shortest;
}

}  // namespace

void MeasureSpeeds(const RunSpec& spec, std::span<const WorkerStatus> statuses, Plan& next) {
  const double shortest = ShortestBatchSeconds(next);
  // An earlier estimate weighs as much as this many seconds of new work.
  const double memory = Seconds(spec.sync_interval);
  for (size_t rank = 0; rank < statuses.size(); ++rank) {
    const WorkerStatus& status = statuses[rank];
    double& estimate = next.seconds_per_batch[rank];
    if (!status.finished) continue;
    const auto batches = static_cast<double>(status.batches);
    if (status.batches == 0) {
      if (estimate > shortest)
        estimate = std::max(shortest, estimate - status.seconds / kRestPerStep);
    } else if (estimate == 0) {
      estimate = status.busy_seconds / batches;
    } else {
      estimate = (memory + status.busy_seconds) / (memory / estimate + batches);
    }
  }
  const WorkerStatus& busiest = *std::ranges::max_element(statuses, {}, &WorkerStatus::batches);
  if (busiest.finished)
    next.sync_seconds = (next.sync_seconds + busiest.seconds - busiest.busy_seconds) / 2;
}

bool AssignBySpeed(const RunSpec& spec, const Plan& last, Plan& plan) {
  const double shortest = ShortestBatchSeconds(plan);
  if (std::isinf(shortest)) return false;
  std::vector<double> speeds(plan.present.size());
  for (size_t rank = 0; rank < speeds.size(); ++rank) {
    if (plan.present[rank] != 0)
      speeds[rank] = 1 / std::max(plan.seconds_per_batch[rank], shortest);
  }
  SpeedBasedAssigner(spec, plan, std::move(speeds)).Assign(last);
  return true;
}

}  // namespace kvtrain::loop

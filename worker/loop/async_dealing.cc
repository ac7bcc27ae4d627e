#include "worker/loop/async_dealing.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

namespace kvtrain::roll {
namespace {

constexpr double kForever = std::numeric_limits<double>::infinity();
// A stretch lasts this many times the longest step or wait, up to a limit that bounds how long a
// request to stop goes unheard.
constexpr double kStretchPerDelay = 10;
constexpr double kMaxStretchSeconds = 10;
// A slow worker is given only this share of what it could do, so that it is seldom the last.
constexpr double kSlowWorkersLoad = 0.75;
// A worker too slow to be given a batch is tried again after this many times its step.
constexpr double kRestPerStep = 20;
// What reading past a streamed batch is taken to cost, against training on it.
constexpr double kSkipCost = 0.5;

class PacedDealer {
 public:
  // `speeds` are in batches a second, and 0 for workers that are away.
  PacedDealer(const RunSpec& course, Plan& plan, std::vector<double> speeds)
      : course_(course), plan_(plan), speeds_(std::move(speeds)), teams_(speeds_.size()) {}

  void Deal(const Plan& last) {
    FormTeams(last);
    for (const std::vector<size_t>& team : teams_) {
      for (const size_t rank : team) top_speed_ = std::max(top_speed_, speeds_[rank]);
    }
    const double seconds = StretchSeconds();
    for (size_t share = 0; share < teams_.size(); ++share) {
      if (!teams_[share].empty()) DealShare(share, seconds);
    }
  }

 private:
  uint64_t Left(size_t share) const {
    return course_.batches[share] - plan_.position.batches[share];
  }

  bool IsSlow(size_t rank) const { return speeds_[rank] < top_speed_ / 2; }
  double Load(size_t rank) const { return IsSlow(rank) ? kSlowWorkersLoad : 1; }

  double SecondsToFinish(size_t share) const {
    double speed = 0;
    for (const size_t rank : teams_[share]) speed += Load(rank) * speeds_[rank];
    return speed > 0 ? static_cast<double>(Left(share)) / speed : kForever;
  }

  // Each works on its own share while that lasts, and then on the one that would end last.
  void FormTeams(const Plan& last) {
    std::vector<size_t> helpers;
    for (size_t rank = 0; rank < teams_.size(); ++rank) {
      if (speeds_[rank] > 0) (Left(rank) > 0 ? teams_[rank] : helpers).push_back(rank);
    }
    SortFastestFirst(helpers);
    for (const size_t rank : helpers) {
      const std::optional<size_t> share = ShareToHelp(rank, last.stints[rank]);
      if (!share) continue;
      // A stream's owner would have to read past all that its helpers do.
      if (course_.streamed) std::erase(teams_[*share], *share);
      teams_[*share].push_back(rank);
    }
    for (std::vector<size_t>& team : teams_) SortFastestFirst(team);
  }

  void SortFastestFirst(std::vector<size_t>& ranks) const {
    std::ranges::stable_sort(ranks, std::greater(), [&](size_t rank) { return speeds_[rank]; });
  }

  std::optional<size_t> ShareToHelp(size_t rank, const BatchRange& before) const {
    if (course_.streamed && before.count > 0 && Left(before.share) > 0) return before.share;
    std::optional<size_t> chosen;
    for (size_t share = 0; share < teams_.size(); ++share) {
      if (Left(share) == 0) continue;
      if (course_.streamed && SecondsToFinish(share) <= SecondsToTakeOver(rank, share)) continue;
      if (!chosen || SecondsToFinish(share) > SecondsToFinish(*chosen)) chosen = share;
    }
    return chosen;
  }

  // If `rank` read up to where a stream stands, and finished it with any other helpers.
  double SecondsToTakeOver(size_t rank, size_t share) const {
    double speed = speeds_[rank];
    for (const size_t other : teams_[share]) speed += other == share ? 0 : speeds_[other];
    const auto skipped = static_cast<double>(plan_.position.batches[share]);
    return kSkipCost * skipped / speeds_[rank] + static_cast<double>(Left(share)) / speed;
  }

  // It ends early when a team runs out of batches, so that its workers can help the others.
  double StretchSeconds() const {
    double delay = plan_.lag;
    double earliest = kForever;
    double latest = 0;
    for (size_t share = 0; share < teams_.size(); ++share) {
      if (teams_[share].empty()) continue;
      delay = std::max(delay, 1 / speeds_[teams_[share].back()]);
      earliest = std::min(earliest, SecondsToFinish(share));
      latest = std::max(latest, SecondsToFinish(share));
    }
    const double usual = Seconds(course_.stretch);
    return std::min({std::max(usual, std::min(kStretchPerDelay * delay, kMaxStretchSeconds)),
                     std::max(earliest, std::min(latest, usual / 4)),
                     static_cast<double>(StepsToCheckpoint(course_, plan_.position)) / top_speed_});
  }

  std::vector<uint64_t> CountsOf(size_t share, double seconds, bool finishes) const {
    const std::vector<size_t>& team = teams_[share];
    const double span = finishes ? SecondsToFinish(share) : seconds;
    std::vector<uint64_t> counts(team.size());
    uint64_t left = Left(share);
    for (size_t i = team.size(); i-- > 0;) {
      const size_t rank = team[i];
      auto count = static_cast<uint64_t>(Load(rank) * speeds_[rank] * span);
      if (i == 0 && !IsSlow(rank)) count = std::max<uint64_t>(count, 1);
      // One that works alone is stopped by its time limit.
      if (i == 0 && (finishes || (team.size() == 1 && count > 0))) count = left;
      counts[i] = std::min({count, left, StepsToCheckpoint(course_, plan_.position)});
      left -= counts[i];
    }
    return counts;
  }

  // Only a share's last stint gets a time limit, since cutting any other would leave a gap.
  void DealShare(size_t share, double seconds) {
    // Running a little over is better than another roll call for the last few batches.
    const bool finishes = SecondsToFinish(share) <= 1.25 * seconds;
    const std::vector<uint64_t> counts = CountsOf(share, seconds, finishes);
    uint64_t first = plan_.position.batches[share];
    std::optional<size_t> last;
    for (size_t i = 0; i < counts.size(); first += counts[i++]) {
      if (counts[i] == 0) continue;
      last = teams_[share][i];
      plan_.stints[*last] = {share, first, counts[i]};
      plan_.steps = std::max(plan_.steps, counts[i]);
    }
    if (last)
      plan_.stints[*last].seconds = seconds * (finishes && !IsSlow(*last) ? 2 : Load(*last));
  }

  const RunSpec& course_;
  Plan& plan_;
  const std::vector<double> speeds_;
  // By share, the ranks that work on it.
  std::vector<std::vector<size_t>> teams_;
  double top_speed_ = 0;
};

double FastestPace(const Plan& plan) {
  double fastest = kForever;
  for (size_t rank = 0; rank < plan.paces.size(); ++rank) {
    if (plan.present[rank] != 0 && plan.paces[rank] > 0)
      fastest = std::min(fastest, plan.paces[rank]);
  }
  return fastest;
}

}  // namespace

void MeasurePaces(const RunSpec& course, std::span<const Answer> answers, Plan& next) {
  const double fastest = FastestPace(next);
  // An earlier estimate weighs as much as this many seconds of new work.
  const double memory = Seconds(course.stretch);
  for (size_t rank = 0; rank < answers.size(); ++rank) {
    const Answer& answer = answers[rank];
    double& pace = next.paces[rank];
    if (!answer.finished) continue;
    const auto batches = static_cast<double>(answer.batches);
    if (answer.batches == 0) {
      if (pace > fastest) pace = std::max(fastest, pace - answer.seconds / kRestPerStep);
    } else if (pace == 0) {
      pace = answer.busy_seconds / batches;
    } else {
      pace = (memory + answer.busy_seconds) / (memory / pace + batches);
    }
  }
  const Answer& busiest = *std::ranges::max_element(answers, {}, &Answer::batches);
  if (busiest.finished) next.lag = (next.lag + busiest.seconds - busiest.busy_seconds) / 2;
}

bool DealByPace(const RunSpec& course, const Plan& last, Plan& plan) {
  const double fastest = FastestPace(plan);
  if (std::isinf(fastest)) return false;
  std::vector<double> speeds(plan.paces.size());
  for (size_t rank = 0; rank < speeds.size(); ++rank) {
    if (plan.present[rank] != 0) speeds[rank] = 1 / std::max(plan.paces[rank], fastest);
  }
  PacedDealer(course, plan, std::move(speeds)).Deal(last);
  return true;
}

}  // namespace kvtrain::roll

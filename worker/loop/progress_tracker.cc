#include "worker/loop/progress_tracker.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/loop/gather_json.h"

namespace kvtrain::loop {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BatchRange, shard, first, count, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SaveTimer, unsaved_seconds, interval, retry_interval)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamState, segment, has_ended, published_step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, phase, position, shard_sizes, owners, present, ranges,
                                   steps, seconds_per_step, stopping, saves_before_leave, timer,
                                   checkpoint, summary, seconds_per_batch, sync_seconds, stream)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkerStatus, present, finished, wish, shard_ended, loss,
                                   batches, examples, seconds, busy_seconds, traffic)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PhaseResult, start, shard_sizes, checkpoint, in_background,
                                   background_seconds, background_failed, background_step, segment,
                                   batch_size, stream_ended, publishes, summary)

namespace {

// Each worker's entry has its "status". The leader's also has the last "plan", its "result" and
// any "valid" figures, so that the gather holds all that the next plan follows from.
constexpr const char* kSyncTag = "kvtrain/sync";

// Returns nothing if no entry has the last plan.
std::optional<Plan> PlanAfter(const RunSpec& spec, const JsonEntries& entries) {
  std::optional<Plan> last;
  PhaseResult result;
  std::vector<WorkerStatus> statuses(entries.size());
  for (size_t rank = 0; rank < entries.size(); ++rank) {
    const nlohmann::json& entry = entries[rank];
    if (entry.contains("status")) entry["status"].get_to(statuses[rank]);
    if (entry.contains("plan") && !last) last = entry["plan"].get<Plan>();
    if (entry.contains("result")) entry["result"].get_to(result);
    if (entry.contains("valid")) result.valid = entry["valid"].get<Evaluation>();
  }
  if (!last) return std::nullopt;
  return NextPlan(spec, *last, statuses, result);
}

}  // namespace

ProgressTracker::ProgressTracker(KVStore& store, RunSpec spec, bool rejoining)
    : store_(store),
      rank_(store.rank()),
      spec_(std::move(spec)),
      rejoining_(rejoining),
      plan_(InitialPlan(spec_)) {}

absl::Status ProgressTracker::Sync(bool finished, StopWish wish) {
  status_.busy_seconds = Seconds(Clock::now() - phase_start_);
  KVTRAIN_TRY(store_.join());
  const bool first = !std::exchange(has_synced_, true);
  if (first && rejoining_) KVTRAIN_TRY(RecoverPlan());
  missed_steps_ = first || status_.batches < (spec_.async ? 1 : plan_.steps);

  const Time now = Clock::now();
  status_.present = true;
  status_.finished = finished;
  status_.wish = wish;
  status_.seconds = Seconds(now - std::exchange(last_join_, now));
  status_.traffic = UnreportedTraffic();
  std::ranges::transform(reported_traffic_, status_.traffic, reported_traffic_.begin(),
                         std::plus());
  KVTRAIN_TRY(ExchangeStatuses());

  status_ = {.loss = plan_.position.losses[rank_]};
  result_ = {};
  phase_start_ = Clock::now();
  return absl::OkStatus();
}

// This worker has been admitted, so no further sync can end without it.
absl::Status ProgressTracker::RecoverPlan() {
  KVTRAIN_ASSIGN(const JsonEntries entries, LastGatherJson(store_, kSyncTag));
  if (std::optional<Plan> plan = PlanAfter(spec_, entries)) {
    plan_ = *std::move(plan);
  } else if (!std::ranges::all_of(entries, [](const auto& entry) { return entry.is_null(); })) {
    // A launcher answers this code by starting the job again from its last checkpoint.
    absl::Status lost = absl::UnavailableError("all workers were lost in the middle of a sync");
    store_.abort(lost);
    return lost;
  }
  return absl::OkStatus();
}

// Only the leader sends the plan, since every worker receives every entry. If the leader turns out
// to be lost, the others gather again, and each sends it.
absl::Status ProgressTracker::ExchangeStatuses() {
  nlohmann::json own = {{"status", status_}};
  if (leads() && (plan_.phase != TrainPhase::kTrain || result_.background_seconds > 0 ||
                  result_.background_step >= 0)) {
    own["result"] = result_;
  }
  if (leads() && result_.valid) own["valid"] = *result_.valid;
  for (bool sends_plan = leads();; sends_plan = true) {
    if (sends_plan) own["plan"] = plan_;
    KVTRAIN_ASSIGN(const JsonEntries entries, AllGatherJson(store_, kSyncTag, own));
    if (std::optional<Plan> next = PlanAfter(spec_, entries)) {
      plan_ = *std::move(next);
      return absl::OkStatus();
    }
  }
}

bool ProgressTracker::HasNextBatch() const {
  if (status_.shard_ended || status_.batches >= range().count) return false;
  if (range().seconds == 0 || status_.batches == 0) return true;
  const auto batches = static_cast<double>(status_.batches);
  return Seconds(Clock::now() - phase_start_) / batches * (batches + 1) <= range().seconds;
}

void ProgressTracker::CountBatch(uint64_t examples, double loss) {
  ++status_.batches;
  status_.examples += examples;
  status_.loss += loss;
}

Stats ProgressTracker::TotalTraffic() const {
  const Traffic unreported = UnreportedTraffic();
  Stats total;
  for (size_t i = 0; i < unreported.size(); ++i)
    total.*kTrafficFields[i] = plan_.position.traffic[i] + unreported[i];
  return total;
}

Traffic ProgressTracker::UnreportedTraffic() const {
  const Stats own = store_.stats();
  Traffic unreported{};
  for (size_t i = 0; i < unreported.size(); ++i)
    unreported[i] = own.*kTrafficFields[i] - reported_traffic_[i];
  return unreported;
}

}  // namespace kvtrain::loop

#include "worker/loop/leader_report.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"

namespace kvtrain::loop {
namespace {

constexpr const char* kWriteErrorMark = "kvtrain/write-error";

absl::Status AsWriteError(absl::Status status) {
  if (!status.ok()) status.SetPayload(kWriteErrorMark, absl::Cord());
  return status;
}

}  // namespace

bool IsWriteError(const absl::Status& status) {
  return status.GetPayload(kWriteErrorMark).has_value();
}

LeaderReport::LeaderReport(KVStore& store, const LoopConfig& config)
    : store_(store),
      config_(config),
      present_(store.num_workers()),
      stream_reports_(config.publish_interval) {
  std::fill_n(present_.begin(), store.worker_counts().starting, 1);
}

absl::Status LeaderReport::Follow(const Plan& plan) {
  const bool is_start = std::exchange(was_beginning_, plan.phase == TrainPhase::kBegin);
  if (plan.phase == TrainPhase::kBegin) return absl::OkStatus();
  const std::vector<uint8_t> before = std::exchange(present_, plan.present);
  if (std::cmp_not_equal(plan.Leader(), store_.rank())) {
    if (reporter_) KVTRAIN_TRY(ReportStream());
    reporter_.reset();
    return absl::OkStatus();
  }
  if (!reporter_) KVTRAIN_TRY(AsWriteError(TakeOver(plan.position, is_start)));
  const char* absence = config_.data.access == ShardAccess::kOwnerOnly
                            ? "is away, and its data is left out"
                            : "is away, and the others take on its data";
  const char* arrival = store_.worker_counts().elastic ? "has joined" : "is back";
  for (size_t rank = 0; rank < present_.size(); ++rank) {
    if (before[rank] == present_[rank]) continue;
    KVTRAIN_TRY(AsWriteError(
        reporter_->Print(absl::StrFormat("step %d: worker %d %s", plan.position.step, rank,
                                         present_[rank] != 0 ? arrival : absence))));
  }
  return absl::OkStatus();
}

absl::Status LeaderReport::TakeOver(const Position& position, bool is_start) {
  KVTRAIN_ASSIGN(reporter_, Reporter::Open(config_.folder.path, config_.description, config_.length,
                                           store_, position));
  if (position.step > 0 && !is_start) {
    return reporter_->Print(
        absl::StrFormat("step %d: worker %d reports from here on", position.step, store_.rank()));
  }
  KVTRAIN_TRY(reporter_->PrintHeadline());
  if (position.step == 0) return absl::OkStatus();
  if (config_.stream != nullptr) {
    return reporter_->Print(absl::StrFormat("resuming at step %d, after %d examples", position.step,
                                            position.examples));
  }
  const bool between = position.IsBetweenEpochs();
  return reporter_->Print(absl::StrFormat("resuming at step %d, %s epoch %d", position.step,
                                          between ? "after" : "in",
                                          position.epoch + (between ? 0 : 1)));
}

absl::Status LeaderReport::OnStep(const Position& position, uint64_t step, uint64_t batches,
                                  double mean_loss) {
  if (!reporter_) return absl::OkStatus();
  const DataSpec& data = config_.data;
  const uint64_t earlier =
      std::accumulate(position.batches.begin(), position.batches.end(), uint64_t{0});
  uint64_t examples =
      position.examples + (batches - earlier) * data.DivisionAt(position).batch_size;
  // An epoch's last batch may be short.
  if (data.examples > 0) examples = std::min(examples, (position.epoch + 1) * data.examples);
  return AsWriteError(
      reporter_->OnStep({position.epoch + 1, step, examples, data.examples, mean_loss}));
}

absl::Status LeaderReport::OnEpoch(const Position& position, const EpochFigures& figures) {
  if (!reporter_) return absl::OkStatus();
  const EpochReport report{.epoch = position.epoch + 1,
                           .step = position.step,
                           .lr = figures.lr,
                           .train_loss = position.MeanLoss(),
                           .train_examples = position.examples,
                           .train_seconds = position.seconds,
                           .valid = figures.valid};
  if (config_.stream == nullptr) return AsWriteError(reporter_->OnEpoch(report));
  stream_reports_.Add(report, position.epoch_examples);
  return absl::OkStatus();
}

absl::Status LeaderReport::OnPoll() {
  return stream_reports_.IsDue(Clock::now()) ? ReportStream() : absl::OkStatus();
}

absl::Status LeaderReport::ReportStream() {
  const std::optional<EpochReport> report = stream_reports_.Take(Clock::now());
  return report ? AsWriteError(reporter_->OnEpoch(*report)) : absl::OkStatus();
}

absl::Status LeaderReport::OnStop(const Position& position) {
  if (!reporter_) return absl::OkStatus();
  const OptionNames& names = config_.names;
  return AsWriteError(reporter_->Print(absl::StrFormat(
      "stopped at step %d, with a checkpoint in %s; to go on, run it again with %s%s %s",
      position.step, config_.folder.checkpoints().string(),
      config_.stream != nullptr ? "" : absl::StrCat(names.resume, " and "), names.job_dir,
      config_.folder.path.string())));
}

absl::StatusOr<std::string> LeaderReport::Finish(const ModelWriter& model,
                                                 const EpochResult& exported, const Position& end,
                                                 const Stats& traffic) {
  EpochResult result = exported;
  if (config_.stream != nullptr) {
    KVTRAIN_TRY(ReportStream());
    result.valid = stream_reports_.running();
  }
  absl::StatusOr<std::string> summary = reporter_->Finish(model, result, end, traffic);
  KVTRAIN_TRY(AsWriteError(summary.status()));
  return summary;
}

}  // namespace kvtrain::loop

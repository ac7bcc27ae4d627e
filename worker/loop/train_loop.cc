#include "worker/loop/train_loop.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "worker/loop/begin_run.h"
#include "worker/loop/elastic_plan.h"
#include "worker/loop/leader_report.h"
#include "worker/loop/progress_tracker.h"
#include "worker/loop/publish_timer.h"
#include "worker/report/run_results.h"

namespace kvtrain::loop {
namespace {

// For one save or load, if the loss of a process cuts each attempt short.
constexpr int kMaxAttempts = 5;
// In each step over a stream, this key counts the workers that have a batch.
constexpr const char* kActiveWorkersKey = "kvtrain/active_workers";
// How long a worker that got SIGTERM waits to see whether the others have got one too.
constexpr Duration kLeaveDelay = std::chrono::seconds(2);

RunSpec SpecOf(const LoopConfig& config, const KVStore& store) {
  const WorkerCounts counts = store.worker_counts();
  const auto min_workers = static_cast<size_t>(counts.min);
  std::optional<Elasticity> elastic;
  if (counts.elastic) elastic = {config.data, static_cast<size_t>(counts.starting)};
  return {.shard_sizes = config.data.EpochSizes(store.num_workers()),
          .length = config.length,
          .checkpoint_every = config.checkpoint_every,
          .sync_interval = config.sync_interval,
          .min_save_interval = config.min_save_interval,
          .async = store.type() == "dist_async" && store.num_workers() > 1,
          .access = config.data.access,
          .min_to_stay = counts.restarts ? 1 : min_workers,
          .min_workers = min_workers,
          .elastic = std::move(elastic)};
}

absl::Status WithAdvice(const absl::Status& status, const std::string& advice) {
  if (status.ok() || absl::IsCancelled(status)) return status;
  absl::Status advised(status.code(), absl::StrCat(status.message(), advice));
  status.ForEachPayload([&](auto kind, const auto& payload) { advised.SetPayload(kind, payload); });
  return advised;
}

class TrainLoop {
 public:
  TrainLoop(KVStore& store, LoopConfig config, Trainable& trainable)
      : store_(store),
        config_(std::move(config)),
        trainable_(trainable),
        tracker_(store, SpecOf(config_, store), config_.rejoining),
        plan_(tracker_.plan()),
        report_(store, config_),
        publish_timer_(config_.publish_interval) {}

  absl::StatusOr<LoopResult> Run() {
    const absl::Cleanup unlock = [this] { job_folder::Unlock(store_, config_.folder.path); };
    absl::StatusOr<LoopResult> result = RunPhases();
    // A run that has failed should not lose the checkpoint that it was writing as well.
    FinishBackgroundSave().IgnoreError();
    return result;
  }

 private:
  // A save that goes on in the background.
  struct OpenSave {
    SaveFuture future;
    Position position;
    // Set only by the leader, which looks at every sync whether the save is over.
    std::optional<Time> start;
  };

  absl::StatusOr<LoopResult> RunPhases() {
    KVTRAIN_TRY(EnterJob());
    while (plan_.phase != TrainPhase::kFinished && plan_.phase != TrainPhase::kStopped) {
      KVTRAIN_TRY(report_.Follow(plan_));
      KVTRAIN_ASSIGN(const bool finished, RunPhase());
      const TrainPhase last_phase =
          config_.stream != nullptr ? TrainPhase::kExport : TrainPhase::kSave;
      const bool saved_to_stop = finished && plan_.phase == last_phase && plan_.stopping;
      if (open_save_ && tracker_.leads() && open_save_->future.done()) {
        KVTRAIN_TRY(FinishBackgroundSave());
      }
      absl::Status synced = Sync(finished);
      if (synced.ok() && tracker_.is_dismissed()) return Withdraw();
      if (synced.ok()) synced = NotifyOfSync();
      // A worker that learnt sooner that the run has stopped may have ended the job.
      if (!synced.ok() && !absl::IsCancelled(synced) && saved_to_stop) return LoopResult{true};
      KVTRAIN_TRY(synced);
    }
    return LoopResult{plan_.phase == TrainPhase::kStopped, plan_.summary};
  }

  // A rejoining worker can be sure to find the others' folder and settings only once they have
  // admitted it, which happens in its first sync.
  absl::Status EnterJob() {
    if (!config_.rejoining) KVTRAIN_TRY(LockFolderAndCheckSettings());
    KVTRAIN_TRY(trainable_.SetUp());
    if (CountsActiveWorkers())
      KVTRAIN_TRY(store_.init(kActiveWorkersKey, std::array{0.0F}, {.reduction = true}));
    KVTRAIN_TRY(Sync(/*finished=*/false));
    if (config_.rejoining) {
      KVTRAIN_TRY(config_.folder.AgreeOnPath(store_, /*rejoining=*/true));
      KVTRAIN_TRY(LockFolderAndCheckSettings());
    }
    return NotifyOfSync();
  }

  absl::Status LockFolderAndCheckSettings() {
    KVTRAIN_TRY(job_folder::Lock(store_, config_.folder.path));
    RunSettings settings = config_.settings;
    settings.length["the run's last epoch"] = config_.length.epochs;
    return settings.CheckSameOnAllWorkers(store_, config_.rejoining);
  }

  absl::Status Sync(bool finished) {
    KVTRAIN_ASSIGN(const int signal, trainable_.CaughtSignal());
    return tracker_.Sync(finished, WishAfter(signal));
  }

  // A leader stays until its background save is over, since that would be lost with it.
  StopWish WishAfter(int signal) {
    if (signal != SIGTERM) return signal == 0 ? StopWish::kNone : StopWish::kStop;
    if (!leave_at_) leave_at_ = Clock::now() + kLeaveDelay;
    const bool is_saving = open_save_ && !open_save_->future.done();
    return Clock::now() < *leave_at_ || is_saving ? StopWish::kLeaveSoon : StopWish::kLeave;
  }

  absl::StatusOr<LoopResult> Withdraw() {
    KVTRAIN_TRY(report_.Follow(plan_));
    KVTRAIN_TRY(FinishBackgroundSave());
    KVTRAIN_TRY(store_.withdraw());
    return LoopResult{true};
  }

  absl::Status NotifyOfSync() {
    return trainable_.OnSync({plan_, config_.folder, ProgressAfter(0), tracker_.missed_steps()});
  }

  // Returns false if the phase has to be done again.
  absl::StatusOr<bool> RunPhase() {
    if (plan_.phase == TrainPhase::kBegin) return Begin();
    if (plan_.phase == TrainPhase::kTrain) return Train();
    if (plan_.phase == TrainPhase::kSave) return Save();
    if (plan_.phase == TrainPhase::kEndEpoch) return EndEpoch();
    if (plan_.phase == TrainPhase::kPoll) return Poll();
    if (plan_.phase == TrainPhase::kRead) return config_.stream->ReadSegment(plan_.stream.segment);
    return Export();
  }

  // The leader either has the run publish, or looks for data until that is due.
  absl::StatusOr<bool> Poll() {
    if (!tracker_.leads()) return true;
    KVTRAIN_TRY(report_.OnPoll());
    const uint64_t step = plan_.position.step;
    const bool has_learned = step > 0 || !config_.folder.init_from.empty();
    PhaseResult& result = tracker_.result();
    Duration wait = config_.sync_interval;
    if (config_.stream->IsPublishedDamaged() ||
        (has_learned && std::cmp_not_equal(step, plan_.stream.published_step))) {
      wait = std::min(wait, publish_timer_.TimeLeft(/*is_saving=*/open_save_.has_value()));
      result.publishes = wait == Duration();
      if (result.publishes) return true;
    }
    KVTRAIN_ASSIGN(Stream::News news, config_.stream->Poll(wait));
    result.segment = std::move(news.segment);
    Division division{plan_.present.size(), config_.data.batch_size};
    if (tracker_.spec().elastic) {
      division.shards = plan_.PresentRanks().size();
      division.batch_size = result.batch_size = BatchSizeFor(division.shards, tracker_.spec());
    }
    result.shard_sizes =
        RoundRobinSizes(DivideRoundingUp(news.examples, division.batch_size), division.shards);
    result.stream_ended = news.has_ended;
    return true;
  }

  absl::StatusOr<bool> Begin() {
    const absl::StatusOr<Position> start = BeginRun(store_, config_, plan_.Leader(), trainable_);
    if (ShouldRetry(start.status())) return false;
    KVTRAIN_TRY(start.status());
    tracker_.result().start = *start;
    tracker_.result().shard_sizes = config_.data.shard_sizes(config_.data.DivisionAt(*start));
    KVTRAIN_TRY(trainable_.OnBegin());
    return true;
  }

  absl::StatusOr<bool> Train() {
    const BatchRange& range = tracker_.range();
    const Division division = config_.data.DivisionAt(plan_.position);
    for (uint64_t taken = 0;; ++taken) {
      uint64_t examples = 0;
      if (tracker_.HasNextBatch()) {
        KVTRAIN_ASSIGN(examples, trainable_.ReadBatch({plan_.position.epoch, division, range.shard,
                                                       range.first + taken}));
        if (examples == 0) tracker_.MarkShardEnded();
      }
      KVTRAIN_ASSIGN(const bool takes_step, TakesStep(taken, /*has_batch=*/examples > 0));
      if (!takes_step) break;
      KVTRAIN_TRY(Step(taken, examples));
    }
    KVTRAIN_TRY(trainable_.FinishSteps());
    return true;
  }

  // Idle steps must end when all streams have, which no plan can foresee.
  bool CountsActiveWorkers() const {
    return config_.idle_steps && !tracker_.spec().async && config_.data.examples == 0;
  }

  absl::StatusOr<bool> TakesStep(uint64_t taken, bool has_batch) {
    if (!config_.idle_steps) return has_batch;
    if (tracker_.spec().async) return has_batch || taken == 0;
    if (taken == plan_.steps) return false;
    if (!CountsActiveWorkers()) return true;
    // A worker that has a batch knows the answer, and so does not wait for it.
    std::array active = {has_batch ? 1.0F : 0.0F};
    KVTRAIN_TRY(has_batch ? store_.push(kActiveWorkersKey, active)
                          : store_.pushpull(kActiveWorkersKey, active, active));
    return active[0] > 0;
  }

  absl::Status Step(uint64_t taken, uint64_t examples) {
    const RunProgress after = ProgressAfter(taken + 1);
    KVTRAIN_ASSIGN(const double loss, trainable_.Step(ProgressAfter(taken), after));
    if (!std::isfinite(loss))
      return Diverged(absl::StrCat("the loss is not finite at step ", after.steps));
    if (examples == 0) return absl::OkStatus();
    tracker_.CountBatch(examples, loss);
    return report_.OnStep(plan_.position, after.steps, plan_.BatchesAfter(store_.rank(), taken + 1),
                          loss / static_cast<double>(examples));
  }

  absl::StatusOr<bool> EndEpoch() {
    const Position& position = plan_.position;
    if (position.epoch_examples == 0 && config_.stream == nullptr)
      return Invalid("the training data has no examples in epoch ", position.epoch + 1);
    KVTRAIN_ASSIGN(const std::optional<EpochFigures> figures,
                   trainable_.EndEpoch(position, plan_.ValidationPartOf(store_.rank())));
    if (!figures) return false;
    // A stream's figures choose no best epoch.
    if (config_.stream == nullptr) tracker_.result().valid = figures->valid;
    KVTRAIN_TRY(report_.OnEpoch(position, *figures));
    return true;
  }

  // A run goes on without a checkpoint that it cannot save, unless it was to stop there.
  absl::StatusOr<bool> Save() {
    KVTRAIN_TRY(FinishBackgroundSave());
    publish_timer_.OnStart();
    absl::Status saved = SaveCheckpoint();
    if (ShouldRetry(saved)) return false;
    if (absl::IsCancelled(saved)) return saved;
    const absl::Status status = NotSaved(plan_.position, saved);
    if (!saved.ok()) publish_timer_.OnEnd(/*succeeded=*/false);
    if (plan_.stopping || plan_.stream.has_ended) KVTRAIN_TRY(status);
    if (plan_.stopping && config_.stream == nullptr) KVTRAIN_TRY(report_.OnStop(plan_.position));
    if (!status.ok() && tracker_.leads()) trainable_.Warn(std::string(status.message()));
    return true;
  }

  absl::Status SaveCheckpoint() {
    const RunSettings& settings = config_.settings;
    const bool in_background = SavesInBackground(tracker_.spec(), plan_);
    KVTRAIN_TRY(trainable_.Save(
        config_.folder, {plan_.position, config_.length, settings.Fixed(), settings.Adjustable()},
        in_background));
    if (in_background) {
      open_save_ = OpenSave{store_.last_save(), plan_.position};
      if (tracker_.leads()) open_save_->start = Clock::now();
      tracker_.result().in_background = true;
      return absl::OkStatus();
    }
    if (!tracker_.leads()) return absl::OkStatus();
    KVTRAIN_ASSIGN(tracker_.result().checkpoint, config_.folder.RecordSave(plan_.position));
    return absl::OkStatus();
  }

  // Waits for the open save, if there is one. Only the store's own failure is an error.
  absl::Status FinishBackgroundSave() {
    std::optional<OpenSave> save = std::exchange(open_save_, std::nullopt);
    if (!save) return absl::OkStatus();
    absl::Status saved = save->future.wait();
    if (!saved.ok() && !checkpoint::LeftStoreUsable(saved)) return saved;
    if (!tracker_.leads()) return absl::OkStatus();
    if (save->start) tracker_.result().background_seconds = Seconds(Clock::now() - *save->start);
    tracker_.result().background_failed = !saved.ok();
    publish_timer_.OnEnd(saved.ok());
    if (saved.ok()) tracker_.result().background_step = static_cast<int64_t>(save->position.step);
    if (saved.ok() && config_.stream != nullptr) return config_.stream->OnPublished();
    if (saved.ok()) saved = config_.folder.KeepBestMarked(save->position.history);
    if (!saved.ok()) trainable_.Warn(std::string(NotSaved(save->position, saved).message()));
    return absl::OkStatus();
  }

  static absl::Status NotSaved(const Position& position, const absl::Status& cause) {
    return Within(absl::StrCat("the checkpoint of step ", position.step, " was not saved"), cause);
  }

  absl::StatusOr<bool> Export() {
    const EpochHistory& history = plan_.position.history;
    bool is_best = false;
    if (const auto best = config_.folder.BestToLoad(history)) {
      absl::Status loaded = trainable_.Load(*best, LoadPurpose::kExport).status();
      if (ShouldRetry(loaded)) return false;
      if (absl::IsCancelled(loaded)) return loaded;
      is_best = loaded.ok();
      if (!is_best && tracker_.leads()) {
        trainable_.Warn(absl::StrCat("the best epoch cannot be loaded, so the last is exported: ",
                                     loaded.message()));
      }
    }
    if (tracker_.leads()) {
      KVTRAIN_TRY(is_best ? WriteResults(history.best, history.best_checkpoint)
                          : WriteResults(history.last, plan_.checkpoint));
      if (plan_.stopping) KVTRAIN_TRY(report_.OnStop(plan_.position));
    }
    return true;
  }

  // `checkpoint` is the number of the one that holds the same model, or 0.
  absl::Status WriteResults(const EpochResult& epoch, uint64_t checkpoint) {
    const std::string advice = config_.folder.ExportAdvice(checkpoint);
    ModelWriter model(config_.export_type, [this] { store_.report_progress(); });
    KVTRAIN_TRY(WithAdvice(trainable_.Export(model), advice));
    // No loss shows the last step's values, nor those of a row that is never read again.
    for (const std::string& name : model.nonfinite_tensors()) {
      if (!config_.nonfinite_tensors.contains(name))
        return Diverged(name + " is not finite after training");
    }
    absl::Status reported = trainable_.Report(config_.folder, epoch);
    if (absl::IsCancelled(reported)) return reported;
    if (!reported.ok()) trainable_.Warn(absl::StrCat("there is no report: ", reported.message()));
    const absl::StatusOr<std::string> summary =
        report_.Finish(model, epoch, plan_.position, tracker_.TotalTraffic());
    tracker_.result().summary = summary.value_or("");
    return WithAdvice(summary.status(), advice);
  }

  // Whether a save or a load is to be tried again, because the loss of a process has ended it.
  bool ShouldRetry(const absl::Status& status) {
    if (absl::IsUnavailable(status) && ++attempts_ < kMaxAttempts) return true;
    attempts_ = 0;
    return false;
  }

  absl::Status Diverged(const std::string& symptom) const {
    return absl::AbortedError(absl::StrCat(symptom, "; try a lower ", config_.names.lr));
  }

  // Where the run is once this worker has taken so many of the plan's steps.
  RunProgress ProgressAfter(uint64_t taken) const {
    const Position& position = plan_.position;
    uint64_t batches = plan_.BatchesAfter(store_.rank(), taken);
    if (position.batch_size != 0) {
      const std::vector<uint64_t>& own = tracker_.spec().shard_sizes;
      batches = std::min(
          (position.first_example + batches * position.batch_size) / config_.data.batch_size,
          std::accumulate(own.begin(), own.end(), uint64_t{0}));
    }
    return {position.epoch, batches, position.step + taken};
  }

  KVStore& store_;
  LoopConfig config_;
  Trainable& trainable_;
  ProgressTracker tracker_;
  // The tracker's plan, which each sync replaces.
  const Plan& plan_;
  LeaderReport report_;
  PublishTimer publish_timer_;
  int attempts_ = 0;
  // Set once this worker has seen its SIGTERM.
  std::optional<Time> leave_at_;
  std::optional<OpenSave> open_save_;
};

}  // namespace

absl::StatusOr<LoopResult> RunTrainLoop(KVStore& store, LoopConfig config, Trainable& trainable) {
  if (config.length.is_endless() && config.stream == nullptr)
    return Invalid("a run cannot have ", config.length.epochs, " epochs");
  return TrainLoop(store, std::move(config), trainable).Run();
}

}  // namespace kvtrain::loop

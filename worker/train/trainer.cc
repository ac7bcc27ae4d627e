#include "worker/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <new>
#include <numbers>
#include <optional>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/data/batches/shard_reader.h"
#include "worker/loop/checkpoints.h"
#include "worker/loop/progress_tracker.h"
#include "worker/train/checkpointer.h"

namespace kvtrain {
namespace {

// No loss shows the last step's values, nor those of a row that is never read again.
absl::Status CheckFinite(const std::vector<NamedTensor>& model) {
  for (const NamedTensor& tensor : model) {
    const auto* values = std::get_if<std::vector<float>>(&tensor.values);
    if (values != nullptr && !std::all_of(values->begin(), values->end(), IsFinite)) {
      return absl::AbortedError(tensor.name + " is not finite after training; try a lower --lr");
    }
  }
  return absl::OkStatus();
}

class Trainer {
 public:
  Trainer(const TrainOptions& options, const Data& data, RunIdentity identity,
          const ModelContext& context, Model& model, TrainObserver& observer)
      : options_(options),
        data_(data),
        context_(context),
        store_(context.store),
        model_(model),
        observer_(observer),
        source_(data.TrainingSource()),
        rank_(store_.rank()),
        workers_(store_.num_workers()),
        steps_(DivideRoundingUp(source_->size(), workers_ * options.batch_size)),
        reader_(
            *source_, options.seed,
            [&model](std::unique_ptr<Batches> batches) {
              return model.Prepare(std::move(batches));
            },
            [this] { store_.report_progress(); }),
        statistics_(context, model),
        checkpointer_(options, data, std::move(identity), store_, statistics_) {}

  absl::StatusOr<TrainResult> Run() {
    KVTRAIN_TRY(Enter());
    for (;;) {
      const roll::Plan& plan = roll_->plan();
      KVTRAIN_TRY(observer_.OnPlan(plan));
      result_.stopped = plan.task == roll::TrainPhase::kStopped;
      if (result_.stopped || plan.task == roll::TrainPhase::kFinished) return std::move(result_);
      needs_refresh_ |= roll_->missed_steps();
      KVTRAIN_ASSIGN(const bool finished, Do(plan));
      const bool saved_to_stop = finished && plan.task == roll::TrainPhase::kSave && plan.stopping;
      const absl::Status held = roll_->Sync(finished, observer_.WantsToStop());
      // A worker that got the answer sooner may have ended the job.
      if (!held.ok() && saved_to_stop) return TrainResult{.stopped = true};
      KVTRAIN_TRY(held);
    }
  }

 private:
  DataShard ShardOf(size_t rank) const { return {rank, workers_, options_.batch_size}; }

  // Ends with this worker's first roll call.
  absl::Status Enter() {
    KVTRAIN_TRY(statistics_.Declare());
    KVTRAIN_TRY(DeclareEvaluation(store_, data_));
    roll::RunSpec course{.length = options_.length(),
                         .checkpoint_every = options_.checkpoint_every,
                         .stretch = options_.stretch,
                         .saves = !options_.checkpoints.empty(),
                         .min_save_interval = options_.min_save_interval,
                         .streamed = data_.train_stream != nullptr};
    for (size_t rank = 0; rank < workers_; ++rank)
      course.batches.push_back(source_->ShuffledCount(ShardOf(rank)));
    KVTRAIN_ASSIGN(roll_, ProgressTracker::Open(store_, std::move(course), store_.restarted()));
    KVTRAIN_TRY(roll_->Sync(/*finished=*/false, observer_.WantsToStop()));
    return store_.restarted() ? statistics_.Adopt() : absl::OkStatus();
  }

  // Returns false if the task has to be done again.
  absl::StatusOr<bool> Do(const roll::Plan& plan) {
    if (plan.task == roll::TrainPhase::kBegin) return Begin();
    if (plan.task == roll::TrainPhase::kSave) return Save(plan);
    if (plan.task == roll::TrainPhase::kEndEpoch) return Review(plan);
    if (plan.task == roll::TrainPhase::kExport) return Export(plan);
    KVTRAIN_TRY(TrainStint(plan));
    return true;
  }

  absl::StatusOr<bool> Begin() {
    const absl::StatusOr<Checkpointer::Beginning> beginning = checkpointer_.Begin(roll_->course());
    if (WasCutShort(beginning.status())) return false;
    KVTRAIN_TRY(beginning.status());
    KVTRAIN_TRY(statistics_.PublishFirst());
    roll_->outcome().start = beginning->position;
    if (!roll_->leads()) return true;
    for (const std::string& change : beginning->changes)
      observer_.OnWarning("since the checkpoint, " + change);
    KVTRAIN_TRY(observer_.OnBegin(beginning->resumed));
    return true;
  }

  // Whether a save or a load is to be tried again, since the loss of a process has ended it.
  bool WasCutShort(const absl::Status& status) {
    if (absl::IsUnavailable(status) && ++attempts_ < roll::kMaxAttempts) return true;
    attempts_ = 0;
    return false;
  }

  // `steps` are those that all workers together would have taken to come as far.
  double LearningRate(double steps) const {
    optim::Optimizer optimizer = options_.recipe.optimizer;
    const double peak = optim::LearningRate(optimizer);
    if (options_.recipe.schedule == Schedule::kConstant) return peak;
    const double done = steps / static_cast<double>(options_.epochs * steps_);
    return peak * (1 + std::cos(std::numbers::pi * done)) / 2;
  }

  absl::Status TrainStint(const roll::Plan& plan) {
    const roll::BatchRange& stint = roll_->stint();
    if (stint.count > 0) {
      KVTRAIN_TRY(reader_.Seek(plan.position.epoch, ShardOf(stint.share), stint.first));
      if (std::exchange(needs_refresh_, false)) KVTRAIN_TRY(model_.Refresh(/*exact=*/false));
    }
    for (uint64_t taken = 0; roll_->HasNextBatch(); ++taken) KVTRAIN_TRY(TakeStep(plan, taken));
    KVTRAIN_TRY(model_.Settle());
    return statistics_.Publish();
  }

  absl::Status TakeStep(const roll::Plan& plan, uint64_t taken) {
    const size_t epoch = plan.position.epoch;
    const uint64_t steps_before = plan.position.step + taken;
    KVTRAIN_ASSIGN(const Batch batch, reader_.Next());
    KVTRAIN_TRY(store_.set_learning_rate(LearningRate(
        static_cast<double>(epoch * steps_) +
        static_cast<double>(plan.BatchesAfter(rank_, taken)) / static_cast<double>(workers_))));
    KVTRAIN_ASSIGN(const double loss, model_.Step(*batch.data, batch.examples, steps_before));
    if (!std::isfinite(loss)) {
      return absl::AbortedError(
          absl::StrCat("the loss is not finite at step ", steps_before + 1, "; try a lower --lr"));
    }
    roll_->Count(batch.examples.size(), loss);
    statistics_.Count(batch.examples.size());
    const size_t size = source_->size();
    const size_t dealt = std::min(size, plan.BatchesAfter(rank_, taken + 1) * options_.batch_size);
    return observer_.OnStep({epoch + 1, steps_before + 1, epoch * size + dealt, size,
                             loss / static_cast<double>(batch.examples.size())});
  }

  // A run goes on without a checkpoint that it cannot save, unless it was to stop there.
  absl::StatusOr<bool> Save(const roll::Plan& plan) {
    const absl::StatusOr<uint64_t> saved = checkpointer_.Save(plan.position, roll_->leads());
    if (WasCutShort(saved.status())) return false;
    roll_->outcome().checkpoint = saved.value_or(0);
    const absl::Status status =
        Within(absl::StrCat("the checkpoint of step ", plan.position.step, " was not saved"),
               saved.status());
    if (plan.stopping) KVTRAIN_TRY(status);
    if (!roll_->leads()) return true;
    if (status.ok()) KVTRAIN_TRY(observer_.OnSaved(plan));
    if (!status.ok()) observer_.OnWarning(std::string(status.message()));
    return true;
  }

  absl::StatusOr<bool> Review(const roll::Plan& plan) {
    const roll::Position& position = plan.position;
    reader_.Close();
    KVTRAIN_TRY(statistics_.Adopt());
    EpochReport report{.epoch = position.epoch + 1,
                       .step = position.step,
                       .lr = LearningRate(static_cast<double>((position.epoch + 1) * steps_ - 1)),
                       .train_loss = position.MeanLoss(),
                       .train_examples = position.examples,
                       .train_seconds = position.seconds};
    if (data_.ValidationSource()->size() > 0) {
      // Any epoch may be the one exported, so its figures are those of the servers' own values.
      needs_refresh_ = true;
      KVTRAIN_TRY(model_.Refresh(/*exact=*/true));
      KVTRAIN_ASSIGN(report.valid, Evaluate(model_, context_, data_, plan.ValidationPart(rank_)));
      if (!report.valid) return false;
    }
    roll_->outcome().valid = report.valid;
    if (roll_->leads()) KVTRAIN_TRY(observer_.OnEpoch(report));
    return true;
  }

  absl::StatusOr<bool> Export(const roll::Plan& plan) {
    const roll::EpochHistory& history = plan.position.history;
    KVTRAIN_TRY(statistics_.Adopt());
    bool of_best = false;
    if (const auto best = roll::BestToLoad(options_.checkpoints, plan)) {
      const absl::Status loaded = checkpointer_.Rewind(*best);
      if (WasCutShort(loaded)) return false;
      of_best = loaded.ok();
      if (!of_best && roll_->leads()) {
        observer_.OnWarning(absl::StrCat(
            "the best epoch cannot be loaded, so the last is exported: ", loaded.message()));
      }
    }
    result_.end = plan.position;
    result_.exported = of_best ? history.best : history.last;

    const auto advised = [&](const absl::Status& status) {
      if (status.ok()) return status;
      return absl::Status(
          status.code(),
          absl::StrCat(status.message(), roll::ExportAdvice(options_.checkpoints, plan, of_best)));
    };
    if (roll_->leads()) KVTRAIN_TRY(advised(GatherModel()));
    KVTRAIN_TRY(CheckFinite(result_.model));
    KVTRAIN_ASSIGN(result_.traffic, roll_->SumTraffic());
    if (roll_->leads()) KVTRAIN_TRY(advised(observer_.OnFinish(result_)));
    return true;
  }

  absl::Status GatherModel() try {
    KVTRAIN_TRY(model_.Refresh(/*exact=*/true));
    KVTRAIN_ASSIGN(result_.model, model_.Export());
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the model does not fit in this worker's memory");
  }

  const TrainOptions& options_;
  const Data& data_;
  const ModelContext& context_;
  KVStore& store_;
  Model& model_;
  TrainObserver& observer_;
  const std::shared_ptr<const Source> source_;
  const size_t rank_;
  const size_t workers_;
  // In an epoch from which no worker is missing.
  const size_t steps_;
  ShardReader reader_;
  RunningStatistics statistics_;
  Checkpointer checkpointer_;
  std::unique_ptr<ProgressTracker> roll_;
  // The model's parameters may not be those from which training goes on.
  bool needs_refresh_ = true;
  int attempts_ = 0;
  TrainResult result_;
};

}  // namespace

absl::StatusOr<TrainResult> Train(const TrainOptions& options, const Data& data,
                                  ComputeGroup& computes, KVStore& store, TrainObserver& observer) {
  KVTRAIN_ASSIGN(RunIdentity identity, RunIdentity::Of(options, data, store));
  KVTRAIN_TRY(identity.CheckSameOnAllWorkers(store));
  KVTRAIN_TRY(store.set_optimizer(options.recipe.optimizer));
  KVTRAIN_TRY(store.set_gradient_compression(options.compression));
  const ModelContext context{
      .store = store,
      .computes = computes,
      .outputs = LogitsFor(data.classes.size()),
      .max_examples = std::min(options.batch_size, data.TrainingSource()->size()),
      .seed = options.seed,
      .tables = options.tables,
  };
  KVTRAIN_ASSIGN(const std::unique_ptr<Model> model, MakeModel(options.recipe, context));
  return Trainer(options, data, std::move(identity), context, *model, observer).Run();
}

}  // namespace kvtrain

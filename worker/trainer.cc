#include "worker/trainer.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numbers>
#include <optional>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/data/batches/share_reader.h"
#include "worker/resume/checkpointer.h"
#include "worker/roll_call/roll_call.h"

namespace kvtrain {
namespace {

// Of a save that the loss of a process has cut short.
constexpr int kMostSaveAttempts = 3;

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
        workers_(store_.num_workers()),
        steps_(DivideRoundingUp(source_->size(), workers_ * options.batch_size)),
        reader_(*source_, options.seed,
                [&model](std::unique_ptr<Batches> batches) {
                  return model.Prepare(std::move(batches));
                }),
        statistics_(context, model),
        checkpointer_(options, data, std::move(identity), store_, statistics_) {}

  absl::StatusOr<TrainResult> Run() {
    KVTRAIN_TRY(Enter());
    for (;;) {
      const roll::Plan& plan = roll_->plan();
      KVTRAIN_TRY(observer_.OnPlan(plan));
      result_.stopped = plan.task == roll::Task::kStopped;
      if (result_.stopped || plan.task == roll::Task::kFinished) return std::move(result_);
      if (roll_->missed_steps() && plan.task != roll::Task::kReview)
        KVTRAIN_TRY(model_.Refresh(/*exact=*/false));
      KVTRAIN_ASSIGN(const bool finished, Do(plan));
      const bool saved_to_stop = finished && plan.task == roll::Task::kSave && plan.stopping;
      const absl::Status held = roll_->Hold(finished, observer_.WantsToStop());
      // A worker that got the answer sooner may have ended the job.
      if (!held.ok() && saved_to_stop) return TrainResult{.stopped = true};
      KVTRAIN_TRY(held);
    }
  }

 private:
  Share ShareOf(size_t rank) const { return {rank, workers_, options_.batch_size}; }

  // Ends with this worker's first roll call.
  absl::Status Enter() {
    KVTRAIN_TRY(statistics_.Declare());
    KVTRAIN_TRY(DeclareEvaluation(store_, data_));
    std::optional<roll::Plan> start;
    if (!store_.restarted()) {
      std::vector<std::string> changes;
      KVTRAIN_ASSIGN(start, checkpointer_.Start(changes));
      for (const std::string& change : changes) {
        if (store_.rank() == 0) observer_.OnWarning("since the checkpoint, " + change);
      }
      if (options_.resume || !options_.init_from.empty())
        KVTRAIN_TRY(model_.Refresh(/*exact=*/false));
      KVTRAIN_TRY(statistics_.Publish());
    }
    roll::Course course{{}, options_.epochs, options_.checkpoint_every, options_.stretch};
    for (size_t rank = 0; rank < workers_; ++rank)
      course.batches.push_back(source_->ShuffledCount(ShareOf(rank)));
    KVTRAIN_ASSIGN(roll_, RollCall::Open(store_, std::move(course), std::move(start)));
    KVTRAIN_TRY(roll_->Hold(/*finished=*/false, observer_.WantsToStop()));
    return store_.restarted() ? statistics_.Adopt() : absl::OkStatus();
  }

  // Returns false if the task has to be done again.
  absl::StatusOr<bool> Do(const roll::Plan& plan) {
    if (plan.task == roll::Task::kSave) return Save(plan);
    if (plan.task == roll::Task::kReview) return Review(plan);
    if (plan.task == roll::Task::kTrain) KVTRAIN_TRY(TrainStint(plan));
    return true;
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
    const roll::Stint& stint = roll_->stint();
    if (stint.count > 0)
      KVTRAIN_TRY(reader_.Seek(plan.position.epoch, ShareOf(stint.share), stint.first));
    for (uint64_t taken = 0; taken < stint.count; ++taken) KVTRAIN_TRY(TakeStep(plan, taken));
    KVTRAIN_TRY(model_.Settle());
    return statistics_.Publish();
  }

  absl::Status TakeStep(const roll::Plan& plan, uint64_t taken) {
    const size_t epoch = plan.position.epoch;
    const uint64_t steps_before = plan.position.step + taken;
    KVTRAIN_ASSIGN(const Batch batch, reader_.Next());
    KVTRAIN_TRY(store_.set_learning_rate(LearningRate(
        static_cast<double>(epoch * steps_) +
        static_cast<double>(plan.BatchesAfter(taken)) / static_cast<double>(workers_))));
    KVTRAIN_ASSIGN(const double loss, model_.Step(*batch.data, batch.examples, steps_before));
    if (!std::isfinite(loss)) {
      return absl::AbortedError(
          absl::StrCat("the loss is not finite at step ", steps_before + 1, "; try a lower --lr"));
    }
    roll_->Count(batch.examples.size(), loss);
    statistics_.Count(batch.examples.size());
    const size_t size = source_->size();
    const size_t dealt = std::min(size, plan.BatchesAfter(taken + 1) * options_.batch_size);
    return observer_.OnStep({epoch + 1, steps_before + 1, epoch * size + dealt,
                             options_.epochs * size,
                             loss / static_cast<double>(batch.examples.size())});
  }

  // A run goes on without a checkpoint that it cannot save, unless it was to stop there.
  absl::StatusOr<bool> Save(const roll::Plan& plan) {
    const absl::Status saved = checkpointer_.Save(plan.position);
    if (absl::IsUnavailable(saved) && ++save_attempts_ < kMostSaveAttempts) return false;
    save_attempts_ = 0;
    const absl::Status status = Within(
        absl::StrCat("the checkpoint of step ", plan.position.step, " was not saved"), saved);
    if (plan.stopping) KVTRAIN_TRY(status);
    if (!roll_->leads()) return true;
    if (status.ok()) KVTRAIN_TRY(observer_.OnSaved(plan));
    if (!status.ok()) observer_.OnWarning(std::string(status.message()));
    return true;
  }

  absl::StatusOr<bool> Review(const roll::Plan& plan) {
    const roll::Position& position = plan.position;
    const bool last = position.epoch + 1 == options_.epochs;
    reader_.Close();
    // The final figures are those of the exported model, not of the workers' view of it.
    KVTRAIN_TRY(model_.Refresh(/*exact=*/last));
    KVTRAIN_TRY(statistics_.Adopt());

    EpochReport& report = result_.last_epoch;
    report = {.epoch = position.epoch + 1,
              .step = position.step,
              .lr = LearningRate(static_cast<double>((position.epoch + 1) * steps_ - 1)),
              .train_loss = position.MeanLoss(),
              .train_examples = position.examples,
              .train_seconds = position.seconds};
    if (data_.ValidationSource()->size() > 0) {
      KVTRAIN_ASSIGN(report.valid,
                     Evaluate(model_, context_, data_, plan.PresentBelow(store_.rank()),
                              plan.PresentBelow(workers_)));
      if (!report.valid) return false;
    }
    if (roll_->leads()) KVTRAIN_TRY(observer_.OnEpoch(report));
    if (last) KVTRAIN_TRY(Finish());
    return true;
  }

  absl::Status Finish() {
    if (roll_->leads()) {
      KVTRAIN_ASSIGN(result_.model, model_.Export());
      KVTRAIN_TRY(CheckFinite(result_.model));
    }
    KVTRAIN_ASSIGN(result_.traffic, roll_->SumTraffic());
    return roll_->leads() ? observer_.OnFinish(result_) : absl::OkStatus();
  }

  const TrainOptions& options_;
  const Data& data_;
  const ModelContext& context_;
  KVStore& store_;
  Model& model_;
  TrainObserver& observer_;
  const std::shared_ptr<const Source> source_;
  const size_t workers_;
  // In an epoch from which no worker is missing.
  const size_t steps_;
  ShareReader reader_;
  RunningStatistics statistics_;
  Checkpointer checkpointer_;
  std::unique_ptr<RollCall> roll_;
  int save_attempts_ = 0;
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
      .most_examples = std::min(options.batch_size, data.TrainingSource()->size()),
      .seed = options.seed,
      .tables = options.tables,
  };
  KVTRAIN_ASSIGN(const std::unique_ptr<Model> model, MakeModel(options.recipe, context));
  return Trainer(options, data, std::move(identity), context, *model, observer).Run();
}

}  // namespace kvtrain

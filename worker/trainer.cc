#include "worker/trainer.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numbers>

#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "worker/data/batches/read_ahead.h"

namespace kvtrain {
namespace {

// Workers that dealt from different decks would train on some examples twice and on others never.
absl::Status CheckSamePlan(const TrainOptions& options, const Data& data, KVStore& store) {
  const std::string outline =
      absl::StrCat(data.TrainingSource()->size(), data.schema ? data.schema->ToJson() : "");
  const uint64_t seed = XXH3_64bits_withSeed(outline.data(), outline.size(), options.seed);
  const uint64_t labels =
      XXH3_64bits_withSeed(data.train.labels.data(), data.train.size() * sizeof(int32_t), seed);
  const std::array own = {static_cast<double>(labels >> 32), static_cast<double>(options.epochs),
                          static_cast<double>(options.batch_size)};
  std::array<double, own.size()> first{};
  KVTRAIN_TRY(store.broadcast("kvtrain/plan", own, first, {.reduction = true}));
  if (own == first) return absl::OkStatus();
  return Invalid("worker ", store.rank(),
                 "'s training data, seed, epochs or batch size differ from worker 0's");
}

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
  Trainer(const TrainOptions& options, const Data& data, const ModelContext& context, Model& model,
          TrainObserver& observer)
      : options_(options),
        data_(data),
        context_(context),
        store_(context.store),
        model_(model),
        observer_(observer),
        source_(data.TrainingSource()),
        share_{static_cast<size_t>(store_.rank()), static_cast<size_t>(store_.num_workers()),
               options.batch_size},
        steps_(DivideRoundingUp(source_->size(), share_.workers * share_.batch_size)) {}

  absl::StatusOr<TrainResult> Run() {
    TrainResult result;
    for (size_t epoch = 0; epoch < options_.epochs; ++epoch) {
      KVTRAIN_TRY(RunEpoch(epoch, result.last_epoch));
      KVTRAIN_TRY(observer_.OnEpoch(result.last_epoch));
    }
    if (store_.rank() == 0) {
      KVTRAIN_ASSIGN(result.model, model_.Export());
      KVTRAIN_TRY(CheckFinite(result.model));
    }
    KVTRAIN_ASSIGN(result.traffic, SumTraffic());
    return result;
  }

 private:
  double LearningRate(uint64_t step) const {
    optim::Optimizer optimizer = options_.recipe.optimizer;
    const double peak = optim::LearningRate(optimizer);
    if (options_.recipe.schedule == Schedule::kConstant) return peak;
    const double done = static_cast<double>(step) / static_cast<double>(options_.epochs * steps_);
    return peak * (1 + std::cos(std::numbers::pi * done)) / 2;
  }

  // Takes `report` from the last epoch's to this one's.
  absl::Status RunEpoch(size_t epoch, EpochReport& report) {
    const Time start = Clock::now();
    std::array<double, 2> totals{};
    auto& [examples, loss] = totals;
    std::unique_ptr<Batches> batches = source_->Shuffled(share_, options_.seed, epoch);
    if (data_.train.is_sparse()) batches = ReadAhead(std::move(batches), context_.computes.size());
    for (size_t step = 0;; ++step) {
      KVTRAIN_ASSIGN(const Batch batch, batches->Next());
      if (batch.examples.empty()) break;
      KVTRAIN_ASSIGN(const double batch_loss, RunStep(epoch, step, batch));
      examples += static_cast<double>(batch.examples.size());
      loss += batch_loss;
    }
    batches.reset();
    KVTRAIN_TRY(model_.Settle());
    KVTRAIN_TRY(store_.join());
    // The final figures are those of the exported model, not of the workers' view of it.
    KVTRAIN_TRY(model_.Refresh(/*exact=*/epoch + 1 == options_.epochs));
    // Also keeps a fast asynchronous worker from training on before the others have refreshed.
    KVTRAIN_TRY(SumOverWorkers(store_, "kvtrain/train", totals));

    report.epoch = epoch + 1;
    report.step = report.epoch * steps_;
    report.lr = LearningRate(report.step - 1);
    report.train_loss = loss / examples;
    report.train_examples += static_cast<uint64_t>(examples);
    report.train_seconds += Seconds(Clock::now() - start);
    if (data_.ValidationSource()->size() > 0) {
      KVTRAIN_ASSIGN(report.valid, Evaluate(model_, context_, data_));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> RunStep(size_t epoch, size_t step, const Batch& batch) {
    const uint64_t steps_before = epoch * steps_ + step;
    KVTRAIN_TRY(store_.set_learning_rate(LearningRate(steps_before)));
    KVTRAIN_ASSIGN(const double loss, model_.Step(*batch.data, batch.examples, steps_before));
    if (!std::isfinite(loss)) {
      return absl::AbortedError(
          absl::StrCat("the loss is not finite at step ", steps_before + 1, "; try a lower --lr"));
    }
    const size_t size = source_->size();
    const size_t dealt = std::min(size, (step + 1) * share_.workers * share_.batch_size);
    KVTRAIN_TRY(
        observer_.OnStep({epoch + 1, steps_before + 1, epoch * size + dealt, options_.epochs * size,
                          loss / static_cast<double>(batch.examples.size())}));
    return loss;
  }

  absl::StatusOr<Stats> SumTraffic() {
    constexpr std::array kFields = {&Stats::bytes_pushed, &Stats::bytes_pulled, &Stats::bytes_saved,
                                    &Stats::retries, &Stats::nonfinite_blocks};
    const Stats own = store_.stats();
    std::array<double, kFields.size()> totals{};
    for (size_t i = 0; i < totals.size(); ++i) totals[i] = static_cast<double>(own.*kFields[i]);
    KVTRAIN_TRY(SumOverWorkers(store_, "kvtrain/traffic", totals));
    Stats all;
    for (size_t i = 0; i < totals.size(); ++i) all.*kFields[i] = static_cast<uint64_t>(totals[i]);
    return all;
  }

  const TrainOptions& options_;
  const Data& data_;
  const ModelContext& context_;
  KVStore& store_;
  Model& model_;
  TrainObserver& observer_;
  const std::shared_ptr<const Source> source_;
  const Share share_;
  // In an epoch.
  const size_t steps_;
};

}  // namespace

absl::StatusOr<TrainResult> Train(const TrainOptions& options, const Data& data,
                                  ComputeGroup& computes, KVStore& store, TrainObserver& observer) {
  KVTRAIN_TRY(CheckSamePlan(options, data, store));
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
  return Trainer(options, data, context, *model, observer).Run();
}

}  // namespace kvtrain

#include "worker/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <numbers>
#include <span>
#include <utility>
#include <variant>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "worker/loop/elastic_plan.h"
#include "worker/report/run_results.h"
#include "worker/train/evaluation.h"
#include "worker/train/findings.h"
#include "worker/train/loop_config.h"
#include "worker/train/saved_run.h"
#include "worker/train/stop_signals.h"

namespace kvtrain {
namespace {

size_t LargestBatch(const TrainOptions& options, const WorkerCounts& counts) {
  const size_t of_fewest = loop::BatchSizeFor(counts.min, counts.starting, options.batch_size);
  return std::max(counts.elastic ? of_fewest : options.batch_size, options.resumed_batch_size);
}

}  // namespace

ModelTrainer::ModelTrainer(const TrainOptions& options, const Data& data, ComputeGroup& computes,
                           KVStore& store)
    : options_(options),
      data_(data),
      store_(store),
      source_(data.TrainingSource()),
      local_steps_(options.local_steps
                       ? std::make_unique<LocalSteps>(store, *options.local_steps,
                                                      options.recipe.optimizer, options.compression)
                       : nullptr),
      context_{.store = store,
               .computes = computes,
               .outputs = LogitsFor(data.classes.size()),
               .max_examples = std::min(LargestBatch(options, store.worker_counts()),
                                        options.length.is_endless() ? SIZE_MAX : source_->size()),
               .seed = options.seed,
               .tables = options.tables,
               .local_steps = local_steps_.get()},
      steps_per_epoch_(
          DivideRoundingUp(source_->size(), store.worker_counts().starting * options.batch_size)),
      reader_(
          *source_, options.seed,
          [this](std::unique_ptr<Batches> batches) { return model_->Prepare(std::move(batches)); },
          [this] { store_.report_progress(); }) {}

absl::StatusOr<loop::LoopResult> ModelTrainer::Run() {
  KVTRAIN_ASSIGN(loop::LoopConfig config, MakeLoopConfig(options_, data_, store_));
  return loop::RunTrainLoop(store_, std::move(config), *this);
}

absl::Status ModelTrainer::SetUp() {
  KVTRAIN_TRY(store_.set_optimizer(options_.recipe.optimizer));
  KVTRAIN_TRY(store_.set_gradient_compression(options_.compression));
  KVTRAIN_ASSIGN(model_, MakeModel(options_.recipe, context_));
  if (model_->StatisticsTable() && !options_.length.is_endless()) counted_ = data_.records;
  if (local_steps_) KVTRAIN_TRY(local_steps_->Restart());
  statistics_ = std::make_unique<RunningStatistics>(context_, *model_);
  KVTRAIN_TRY(statistics_->Declare());
  return DeclareEvaluation(store_, data_);
}

absl::Status ModelTrainer::OnSync(const loop::SyncEvent& event) {
  needs_refresh_ |= event.missed_steps;
  const bool has_rejoined = !std::exchange(has_synced_, true) && store_.restarted();
  if (has_rejoined && local_steps_) KVTRAIN_TRY(local_steps_->Restart());
  const loop::TrainPhase phase = event.plan.phase;
  if (has_rejoined || phase == loop::TrainPhase::kEndEpoch || phase == loop::TrainPhase::kExport)
    return statistics_->AdoptMean();
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ModelTrainer::ReadBatch(const loop::BatchId& id) {
  KVTRAIN_TRY(reader_.Seek(id.epoch, ShardOf(id.division, id.shard), id.index));
  KVTRAIN_ASSIGN(batch_, reader_.Next());
  if (batch_.examples.size() > context_.max_examples) {
    return Invalid("the checkpoint's epoch has batches of ", id.division.batch_size,
                   ", which this run has no room for; resume it with the flags that it had");
  }
  return batch_.examples.size();
}

absl::StatusOr<double> ModelTrainer::Step(const loop::RunProgress& before,
                                          const loop::RunProgress& /*after*/) {
  if (std::exchange(needs_refresh_, false)) KVTRAIN_TRY(model_->Refresh(/*exact=*/false));
  const double warmth = std::min(
      1.0, static_cast<double>(before.steps + 1) / static_cast<double>(options_.warmup_steps + 1));
  KVTRAIN_TRY(SetLearningRate(
      warmth * LearningRate(static_cast<double>(before.epoch * steps_per_epoch_) +
                            static_cast<double>(before.batches) / store_.worker_counts().starting),
      before.steps));
  statistics_->Count(batch_.examples.size());
  model_->ExpectNewExamples(before.epoch == 0 || options_.length.is_endless());
  if (options_.prefetches) model_->Expect(batch_.upcoming);
  return model_->Step(*batch_.data, batch_.examples, before.steps);
}

absl::Status ModelTrainer::SetLearningRate(double lr, uint64_t step) {
  if (!local_steps_) return store_.set_learning_rate(lr);
  KVTRAIN_TRY(local_steps_->BeginStep(step, lr));
  for (const Table& table : tables()) KVTRAIN_TRY(store_.set_learning_rate(lr, {table.name()}));
  return absl::OkStatus();
}

absl::Status ModelTrainer::FinishSteps() {
  if (local_steps_) KVTRAIN_TRY(local_steps_->Receive());
  KVTRAIN_TRY(model_->AwaitParameters());
  return statistics_->Publish();
}

double ModelTrainer::LearningRate(double steps) const {
  optim::Optimizer optimizer = options_.recipe.optimizer;
  const double peak = optim::LearningRate(optimizer);
  if (options_.recipe.schedule == Schedule::kConstant) return peak;
  if (options_.recipe.schedule == Schedule::kRestarts) {
    // The peak is halved after 12 epochs.
    const double epochs = steps / static_cast<double>(steps_per_epoch_);
    return peak * (1 + std::floor(epochs) - epochs) / std::sqrt(1 + std::floor(epochs) / 4);
  }
  const double done = steps / static_cast<double>(options_.length.epochs * steps_per_epoch_);
  return peak * (1 + std::cos(std::numbers::pi * done)) / 2;
}

absl::StatusOr<std::optional<loop::EpochFigures>> ModelTrainer::EndEpoch(
    const Position& position, const loop::ValidationPart& part) {
  reader_.Close();
  needs_refresh_ |= local_steps_ != nullptr;
  if (local_steps_) KVTRAIN_TRY(local_steps_->Flush());
  loop::EpochFigures figures{
      .lr = LearningRate(static_cast<double>((position.epoch + 1) * steps_per_epoch_ - 1))};
  if (data_.ValidationSource()->size() == 0) return figures;
  // Any epoch may be the one exported, so its figures are those of the servers' own values.
  needs_refresh_ = true;
  KVTRAIN_TRY(model_->Refresh(/*exact=*/true));
  KVTRAIN_ASSIGN(figures.valid, Evaluate(*model_, context_, data_, part));
  if (!figures.valid) return std::nullopt;
  return figures;
}

absl::Status ModelTrainer::Save(const loop::RunFolder& folder, const loop::RunRecord& record,
                                bool in_background) {
  SavedRun run{.record = record,
               .inherits = data_.inherits,
               .held_out = data_.held_out,
               .fingerprint = data_.fingerprint,
               .counted = counted_,
               .own_statistics = statistics_->Save(),
               .local_steps = local_steps_ ? local_steps_->Save() : "",
               .description = DescribeModel(options_.recipe, data_)};
  KVTRAIN_ASSIGN(run.mean_statistics, statistics_->Mean());
  const SaveOptions options{.extra = run.ToJson(), .keep = folder.keep, .whole = SavesWhole()};
  return in_background ? store_.save_async(folder.checkpoints(), options).status()
                       : store_.save(folder.checkpoints(), options);
}

absl::StatusOr<loop::RunRecord> ModelTrainer::ReadRecord(const std::filesystem::path& checkpoints) {
  KVTRAIN_ASSIGN(const std::optional<std::string> extra, ReadExtra(checkpoints, /*rank=*/0));
  KVTRAIN_ASSIGN(const SavedRun run, SavedRun::FromOwnJson(extra.value_or("null"), checkpoints));
  return run.record;
}

absl::StatusOr<std::optional<loop::RunRecord>> ModelTrainer::Load(const std::filesystem::path& path,
                                                                  loop::LoadPurpose purpose) {
  if (purpose == loop::LoadPurpose::kInit) return InitFrom(path);
  KVTRAIN_ASSIGN(const std::string extra, store_.load(path));
  KVTRAIN_ASSIGN(const SavedRun run, SavedRun::FromOwnJson(extra, path));
  KVTRAIN_TRY(LoadLocalSteps(&run, purpose));
  counted_.Merge(run.counted.hashes());
  // Each worker gets its own statistics back only if the same workers go on training.
  bool restored = false;
  if (purpose == loop::LoadPurpose::kResume &&
      std::cmp_equal(run.record.position.losses.size(), store_.num_workers())) {
    KVTRAIN_ASSIGN(restored, statistics_->Restore(run.own_statistics));
  }
  if (!restored) KVTRAIN_TRY(statistics_->Assign(run.mean_statistics));
  return run.record;
}

// Only a followed run has the table of files that were read. Without the load's own check of the
// keys, the models are compared by name.
absl::StatusOr<bool> ModelTrainer::HasSameKeys(const std::filesystem::path& path) const {
  KVTRAIN_ASSIGN(const std::optional<std::string> extra, ReadExtra(path, /*rank=*/0));
  KVTRAIN_ASSIGN(const std::optional<SavedRun> run, SavedRun::FromJson(extra.value_or("null")));
  if (!run || run->record.length.is_endless() == options_.length.is_endless()) return true;
  if (run->description.model == options_.recipe.model) return false;
  return Invalid("--init-from: the checkpoint is of --model ", run->description.model);
}

absl::StatusOr<std::optional<loop::RunRecord>> ModelTrainer::InitFrom(
    const std::filesystem::path& path) {
  KVTRAIN_ASSIGN(const bool strict, HasSameKeys(path));
  const absl::StatusOr<std::string> extra = store_.load(path, {.strict = strict});
  KVTRAIN_TRY(Within("--init-from", extra.status()));
  KVTRAIN_TRY(store_.drop_residuals());
  KVTRAIN_ASSIGN(const std::optional<SavedRun> run, SavedRun::FromJson(*extra));
  KVTRAIN_TRY(LoadLocalSteps(run ? &*run : nullptr, loop::LoadPurpose::kInit));
  if (!run) return std::nullopt;
  if (std::optional<Table> counts = model_->StatisticsTable();
      counts && !options_.length.is_endless()) {
    KVTRAIN_TRY(KeepOrClearCounts(path, *counts));
  }
  KVTRAIN_TRY(statistics_->Assign(run->mean_statistics));
  return run->record;
}

// Counting an example again would put its label among its own inputs. All workers go by rank 0's
// record, so that they decide alike.
absl::Status ModelTrainer::KeepOrClearCounts(const std::filesystem::path& path, Table& counts) {
  // Records that are equal by chance are fewer, unless the ids are so few that counts are cheap.
  constexpr double kMaxOverlap = 0.05;
  KVTRAIN_ASSIGN(const std::optional<std::string> extra, ReadExtra(path, /*rank=*/0));
  KVTRAIN_ASSIGN(const SavedRun run, SavedRun::FromOwnJson(extra.value_or("null"), path));
  if (run.fingerprint == data_.fingerprint || run.counted.hashes().empty() ||
      data_.records.FractionIn(run.counted) > kMaxOverlap) {
    return counts.replace({}, std::span<const float>());
  }
  counted_.Merge(run.counted.hashes());
  return absl::OkStatus();
}

absl::Status ModelTrainer::LoadLocalSteps(const SavedRun* run, loop::LoadPurpose purpose) {
  if (purpose == loop::LoadPurpose::kExport) return absl::OkStatus();
  const bool had_local_steps = run != nullptr && !run->local_steps.empty();
  if (had_local_steps != (local_steps_ != nullptr)) {
    // The servers have the momentum of gradients where that of changes belongs, or the reverse.
    for (const std::string& key : model_->DenseKeys()) {
      KVTRAIN_TRY(store_.set_optimizer_state(key, {}));
      KVTRAIN_TRY(store_.drop_residuals({key}));
    }
  }
  if (!local_steps_) return absl::OkStatus();
  if (!had_local_steps || purpose == loop::LoadPurpose::kInit) return local_steps_->Restart();
  return Within("the checkpoint", local_steps_->Restore(run->local_steps));
}

absl::Status ModelTrainer::Export(ModelWriter& model) try {
  KVTRAIN_TRY(model_->Refresh(/*exact=*/true));
  KVTRAIN_ASSIGN(exported_, model_->Export());
  for (const Table& table : tables()) KVTRAIN_TRY(model.AddTable(table));
  if (const std::optional<Table> counts = model_->StatisticsTable())
    KVTRAIN_TRY(model.AddTable(*counts));
  for (const auto& [name, shape, values] : exported_) {
    KVTRAIN_TRY(model.AddTensor(
        {name, std::holds_alternative<std::vector<float>>(values) ? "F32" : "I64", shape,
         std::visit([](const auto& vector) { return std::as_bytes(std::span(vector)); }, values)}));
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("the model does not fit in this worker's memory");
}

absl::Status ModelTrainer::Report(const loop::RunFolder& folder, const EpochResult& epoch) {
  if (options_.length.is_endless()) return absl::OkStatus();
  KVTRAIN_ASSIGN(ModelFindings findings, ExamineModel(*model_, context_, data_));
  for (const ModelFindings::ColumnFinding& column : findings.columns) {
    if (column.leaks) Warn(LeakWarning(column.name));
  }
  findings.epoch = epoch;
  findings.headline =
      absl::StrCat(options_.recipe.model, data_.schema ? " for " + data_.schema->label() : "",
                   ", from ", source_->size(), " examples");
  KVTRAIN_ASSIGN(const std::string metrics, blob::Read(folder.path / job_folder::kMetrics));
  return job_folder::WriteReport(folder.path, ReportPage(findings, metrics));
}

absl::StatusOr<int> ModelTrainer::CaughtSignal() { return stop_signals::Caught(); }

}  // namespace kvtrain

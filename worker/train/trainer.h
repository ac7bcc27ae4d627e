#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/data/batches/shard_reader.h"
#include "worker/data/load/data.h"
#include "worker/loop/train_loop.h"
#include "worker/models/running_statistics.h"
#include "worker/train/saved_run.h"
#include "worker/train/train_options.h"

namespace kvtrain {

// Trains one of the built-in models: the part of `kvtrain train` that the training loop calls.
class ModelTrainer : public loop::Trainable {
 public:
  // The arguments must outlive it.
  ModelTrainer(const TrainOptions& options, const Data& data, ComputeGroup& computes,
               KVStore& store);

  // Runs the loop. All workers call it with the same options and data, also restarted ones.
  absl::StatusOr<loop::LoopResult> Run();

  // The dense tensors of the last Export, and the tables.
  const std::vector<NamedTensor>& exported() const { return exported_; }
  std::vector<Table> tables() const { return model_->Tables(); }

  absl::Status SetUp() override;
  absl::Status OnBegin() override { return statistics_->PublishFirst(); }
  absl::Status OnSync(const loop::SyncEvent& event) override;
  absl::StatusOr<uint64_t> ReadBatch(const loop::BatchId& id) override;
  absl::StatusOr<double> Step(const loop::RunProgress& before,
                              const loop::RunProgress& after) override;
  absl::Status FinishSteps() override;
  absl::StatusOr<std::optional<loop::EpochFigures>> EndEpoch(
      const Position& position, const loop::ValidationPart& part) override;
  absl::Status Save(const loop::RunFolder& folder, const loop::RunRecord& record,
                    bool in_background) override;
  absl::StatusOr<loop::RunRecord> ReadRecord(const std::filesystem::path& checkpoints) override;
  absl::StatusOr<std::optional<loop::RunRecord>> Load(const std::filesystem::path& path,
                                                      loop::LoadPurpose purpose) override;
  absl::Status Export(ModelWriter& model) override;
  absl::Status Report(const loop::RunFolder& folder, const EpochResult& epoch) override;
  absl::StatusOr<int> CaughtSignal() override;
  void Warn(const std::string& warning) override { options_.on_warning(warning); }

 protected:
  const TrainOptions& options() const { return options_; }
  KVStore& store() const { return store_; }
  const Model& model() const { return *model_; }
  // That of the last ReadBatch.
  const Batch& batch() const { return batch_; }
  // Whether the next checkpoint must not build on the last one.
  virtual bool SavesWhole() const { return false; }

 private:
  // `steps` are those that all workers together would have taken to come as far.
  double LearningRate(double steps) const;
  absl::StatusOr<bool> HasSameKeys(const std::filesystem::path& path) const;
  absl::StatusOr<std::optional<loop::RunRecord>> InitFrom(const std::filesystem::path& path);
  absl::Status SetLearningRate(double lr, uint64_t step);
  // Follows a load. `run` is null if the checkpoint is another program's.
  absl::Status KeepOrClearCounts(const std::filesystem::path& path, Table& counts);
  absl::Status LoadLocalSteps(const SavedRun* run, loop::LoadPurpose purpose);

  const TrainOptions& options_;
  const Data& data_;
  KVStore& store_;
  const std::shared_ptr<const Source> source_;
  // Null without local steps.
  const std::unique_ptr<LocalSteps> local_steps_;
  const ModelContext context_;
  // In an epoch from which no worker is missing.
  const size_t steps_per_epoch_;

  // SetUp makes these two.
  std::unique_ptr<Model> model_;
  std::unique_ptr<RunningStatistics> statistics_;
  ShardReader reader_;
  Batch batch_;
  // As SavedRun::counted.
  RecordSample counted_;
  bool has_synced_ = false;
  // The model's parameters may not be those from which training goes on.
  bool needs_refresh_ = true;
  std::vector<NamedTensor> exported_;
};

}  // namespace kvtrain

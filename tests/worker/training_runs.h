// Training jobs whose workers are threads of the test.
#pragma once

#include <csignal>
#include <fstream>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "kernels/open/open_compute.h"
#include "kvstore/base/status.h"
#include "tests/support/files.h"
#include "tests/support/generated_clicks.h"
#include "tests/support/job.h"
#include "worker/data/load/load.h"
#include "worker/train/trainer.h"

namespace kvtrain {

// A table that is too long for its buffer.
inline Data StreamedClicks(const Scratchpad& pad, size_t examples) {
  Data data = Must(LoadData({.train = pad.Write("criteo", GeneratedClicks(1, examples)),
                             .valid = pad.Write("valid", GeneratedClicks(2, 100)),
                             .ignore = "c5,c6,c7,c8,c9,c10,c11,c12,c13,c14,c15,c16,c17,c18,c19",
                             .max_buffer_records = 64}));
  EXPECT_NE(data.train_stream, nullptr);
  return data;
}

// A table in which each example has an id of its own. With a `min_count` of N, an example's row is
// exported only if N steps have trained on it.
inline std::string TableOfUniqueIds(size_t examples) {
  std::string table = "label,name\n";
  for (size_t i = 0; i < examples; ++i) absl::StrAppend(&table, i % 2, ",n", i, "\n");
  return table;
}

// The faults to inject into one worker, and what that worker then saw.
struct WorkerRun {
  std::optional<uint64_t> stop_at_step;
  // "sync", "step N", "validation", "report" or "export". There it closes its store, and the
  // others go on without it.
  std::string leaves_at;
  // If set, it saves there instead of in the job folder.
  std::string saves_to;

  absl::Status status;
  bool stopped = false;
  uint64_t step = 0;
  int syncs = 0;
  std::vector<std::string> warnings;
  // Only the worker that exported has it.
  std::vector<NamedTensor> model;
  nlohmann::json summary;
  // The lines of metrics.jsonl.
  std::vector<nlohmann::json> epochs;
};

class FaultyTrainer final : public ModelTrainer {
 public:
  FaultyTrainer(const TrainOptions& options, const Data& data, ComputeGroup& computes,
                KVStore& store, WorkerRun& run)
      : ModelTrainer(options, data, computes, store), run_(run) {}

  absl::Status OnSync(const loop::SyncEvent& event) override {
    ++run_.syncs;
    KVTRAIN_TRY(Reach(event.plan.phase == loop::TrainPhase::kEndEpoch ? "validation" : "sync"));
    return ModelTrainer::OnSync(event);
  }
  absl::StatusOr<double> Step(const loop::RunProgress& before,
                              const loop::RunProgress& after) override {
    KVTRAIN_ASSIGN(const double loss, ModelTrainer::Step(before, after));
    run_.step = after.steps;
    KVTRAIN_TRY(Reach(absl::StrCat("step ", run_.step)));
    return loss;
  }
  absl::StatusOr<std::optional<loop::EpochFigures>> EndEpoch(
      const Position& position, const loop::ValidationPart& part) override {
    KVTRAIN_ASSIGN(auto figures, ModelTrainer::EndEpoch(position, part));
    KVTRAIN_TRY(Reach("report"));
    return figures;
  }
  absl::Status Save(const loop::RunFolder& folder, const loop::RunRecord& record,
                    bool in_background) override {
    return ModelTrainer::Save(run_.saves_to.empty() ? folder : loop::RunFolder{run_.saves_to},
                              record, in_background);
  }
  absl::Status Export(ModelWriter& model) override {
    KVTRAIN_TRY(Reach("export"));
    KVTRAIN_TRY(ModelTrainer::Export(model));
    run_.model.clear();
    for (const Table& table : tables()) {
      TableContents all = Must(Must(table.scan(SIZE_MAX)).next());
      const uint64_t count = all.ids.size();
      run_.model.push_back(
          {table.name() + ".ids", {count}, std::vector<int64_t>(all.ids.begin(), all.ids.end())});
      run_.model.push_back({table.name() + ".rows", {count, table.dim()}, std::move(all.rows)});
    }
    run_.model.insert(run_.model.end(), exported().begin(), exported().end());
    return absl::OkStatus();
  }
  absl::StatusOr<int> CaughtSignal() override {
    return run_.stop_at_step && run_.step >= *run_.stop_at_step ? SIGINT : 0;
  }
  void Warn(const std::string& warning) override { run_.warnings.push_back(warning); }

 private:
  absl::Status Reach(const std::string& moment) const {
    return moment == run_.leaves_at ? absl::CancelledError("it left") : absl::OkStatus();
  }

  WorkerRun& run_;
};

using OpenComputes = std::function<std::unique_ptr<ComputeGroup>()>;

inline std::unique_ptr<ComputeGroup> OpenCpu() { return Must(OpenComputeGroup("cpu", 1)); }

// There is a worker for each of `runs`. Without a folder in `options`, the job gets a new one.
inline std::vector<WorkerRun> RunWorkers(std::vector<WorkerRun> runs, const Data& data,
                                         TrainOptions options, Job job = {},
                                         const OpenComputes& open = OpenCpu) {
  const Scratchpad pad;
  if (options.folder.path.empty()) options.folder.path = pad.Path("run");
  job.workers = static_cast<int>(runs.size());
  // A device must outlive the store.
  std::vector<std::unique_ptr<ComputeGroup>> computes(runs.size());
  std::generate(computes.begin(), computes.end(), open);
  RunJob(job, [&](KVStore& kv) {
    WorkerRun& run = runs[kv.rank()];
    FaultyTrainer trainer(options, data, *computes[kv.rank()], kv, run);
    const absl::StatusOr<loop::LoopResult> result = trainer.Run();
    run.status = result.status();
    run.stopped = result.ok() && result->stopped;
    if (result.ok() && !result->stopped) run.summary = nlohmann::json::parse(result->summary);
    if (!result.ok() && !absl::IsCancelled(run.status)) kv.abort(run.status);
  });
  std::ifstream metrics(options.folder.path / "metrics.jsonl");
  for (std::string line; std::getline(metrics, line);) {
    for (WorkerRun& run : runs) run.epochs.push_back(nlohmann::json::parse(line));
  }
  return runs;
}

// Returns rank 0's part in a run that must go well.
inline WorkerRun RunUndisturbed(size_t workers, const Data& data, const TrainOptions& options,
                                const Job& job = {}, const OpenComputes& open = OpenCpu) {
  const std::vector<WorkerRun> runs =
      RunWorkers(std::vector<WorkerRun>(workers), data, options, job, open);
  for (const WorkerRun& run : runs) EXPECT_OK(run.status);
  return runs[0];
}

inline testing::AssertionResult SameModel(const WorkerRun& actual, const WorkerRun& expected) {
  if (actual.model.empty() || actual.model.size() != expected.model.size())
    return testing::AssertionFailure() << "it has " << actual.model.size() << " tensors";
  for (size_t i = 0; i < actual.model.size(); ++i) {
    if (actual.model[i].values != expected.model[i].values)
      return testing::AssertionFailure() << actual.model[i].name << " differs";
  }
  return testing::AssertionSuccess();
}

}  // namespace kvtrain

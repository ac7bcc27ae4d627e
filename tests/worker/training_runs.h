// Training jobs whose workers are threads of the test.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/open/open_compute.h"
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

// Keeps what its worker is told, and interferes as it is set to.
struct Witness : TrainObserver {
  bool WantsToStop() override { return stop_at && step >= *stop_at; }
  absl::Status OnStep(const StepReport& report) override {
    step = report.step;
    return Pass(absl::StrCat("step ", step));
  }
  absl::Status OnPlan(const roll::Plan& plan) override {
    ++plans;
    return Pass(plan.task == roll::TrainPhase::kEndEpoch ? "review" : "plan");
  }
  absl::Status OnEpoch(const EpochReport& report) override {
    epochs.push_back(report);
    return Pass("report");
  }
  absl::Status OnFinish(const TrainResult& finished) override {
    if (leaves_at != "export") result = finished;
    return Pass("export");
  }
  void OnWarning(const std::string& warning) override { warnings.push_back(warning); }

  absl::Status Pass(const std::string& moment) const {
    return moment == leaves_at ? absl::CancelledError("it left") : absl::OkStatus();
  }

  std::optional<uint64_t> stop_at;
  // It then closes its store, and the others go on without it.
  std::string leaves_at;

  uint64_t step = 0;
  int plans = 0;
  std::vector<EpochReport> epochs;
  std::vector<std::string> warnings;
  TrainResult result;
  absl::Status status;
};

// There is a worker for each witness.
inline std::vector<Witness> Watch(std::vector<Witness> witnesses, const Data& data,
                                  const TrainOptions& options, Job job = {}) {
  job.workers = static_cast<int>(witnesses.size());
  std::vector<std::unique_ptr<ComputeGroup>> computes(witnesses.size());
  RunJob(job, [&](KVStore& kv) {
    Witness& witness = witnesses[kv.rank()];
    computes[kv.rank()] = Must(OpenComputeGroup("cpu", 1));
    const absl::StatusOr<TrainResult> result =
        Train(options, data, *computes[kv.rank()], kv, witness);
    witness.status = result.status();
    witness.result.stopped = result.ok() && result->stopped;
    if (!absl::IsCancelled(witness.status) && !result.ok()) kv.abort(witness.status);
  });
  return witnesses;
}

// Rank 0's witness, after a run that must go well.
inline Witness WatchFirst(size_t workers, const Data& data, const TrainOptions& options,
                          const Job& job = {}) {
  const std::vector<Witness> witnesses = Watch(std::vector<Witness>(workers), data, options, job);
  for (const Witness& witness : witnesses) EXPECT_OK(witness.status);
  return witnesses[0];
}

inline testing::AssertionResult SameModel(const TrainResult& actual, const TrainResult& expected) {
  if (actual.model.empty() || actual.model.size() != expected.model.size())
    return testing::AssertionFailure() << "it has " << actual.model.size() << " tensors";
  for (size_t i = 0; i < actual.model.size(); ++i) {
    if (actual.model[i].values != expected.model[i].values)
      return testing::AssertionFailure() << actual.model[i].name << " differs";
  }
  return testing::AssertionSuccess();
}

}  // namespace kvtrain

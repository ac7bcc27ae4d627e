#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "python/native/bindings.h"
#include "python/native/store.h"
#include "worker/data/tabular/holdout.h"
#include "worker/loop/checkpoints.h"
#include "worker/loop/progress_tracker.h"

namespace kvtrain::python {
namespace {

namespace fs = std::filesystem;

struct BoundProgressTracker {
  // A worker that is `outside` learns from the servers where the run is.
  BoundProgressTracker(std::shared_ptr<Store> owner, const std::vector<uint64_t>& batches,
                       const roll::RunLength& length, uint64_t checkpoint_every, bool outside)
      : store(std::move(owner)) {
    const roll::RunSpec course{
        .batches = batches, .length = length, .checkpoint_every = checkpoint_every, .saves = true};
    roll =
        CallForValue([&, &kv = store->kv()] { return ProgressTracker::Open(kv, course, outside); });
  }

  // `position` is JSON.
  void ResumeAt(const fs::path& checkpoints, const std::string& position,
                bool same_validation) const {
    Call([&]() -> absl::Status {
      const roll::RunSpec& course = roll->course();
      KVTRAIN_ASSIGN(roll::Position saved, roll::Position::FromJson(nlohmann::json::parse(position),
                                                                    course.batches.size()));
      KVTRAIN_ASSIGN(roll->outcome().start,
                     roll::ResumedPosition(checkpoints, course, std::move(saved), same_validation));
      return absl::OkStatus();
    });
  }

  void RecordSave(const fs::path& checkpoints, size_t keep) const {
    roll->outcome().checkpoint =
        CallForValue([&] { return roll::RecordSave(checkpoints, roll->plan().position, keep); });
  }

  ProgressTracker& get() const {
    store->kv();
    return *roll;
  }

  std::shared_ptr<Store> store;
  std::unique_ptr<ProgressTracker> roll;
};

void BindPlan(nb::module_& module) {
  using roll::Plan;
  nb::enum_<roll::TrainPhase>(module, "TrainPhase")
      .value("begin", roll::TrainPhase::kBegin)
      .value("train", roll::TrainPhase::kTrain)
      .value("save", roll::TrainPhase::kSave)
      .value("review", roll::TrainPhase::kEndEpoch)
      .value("export", roll::TrainPhase::kExport)
      .value("stopped", roll::TrainPhase::kStopped)
      .value("finished", roll::TrainPhase::kFinished);
  nb::class_<roll::RunLength>(module, "RunLength")
      .def(nb::init<uint64_t, uint64_t>())
      .def_static("choose", &roll::RunLength::Choose)
      .def_ro("epochs", &roll::RunLength::epochs)
      .def_ro("patience", &roll::RunLength::patience);
  nb::class_<roll::Position>(module, "Position")
      .def_ro("epoch", &roll::Position::epoch)
      .def_ro("step", &roll::Position::step)
      .def_ro("examples", &roll::Position::examples)
      .def_ro("seconds", &roll::Position::seconds)
      .def("mean_loss", &roll::Position::MeanLoss)
      .def("to_json", [](const roll::Position& self) { return self.ToJson().dump(); });
  nb::class_<Plan>(module, "Plan")
      .def_ro("task", &Plan::task)
      .def_ro("position", &Plan::position)
      .def_ro("present", &Plan::present)
      .def_ro("steps", &Plan::steps)
      .def_ro("stopping", &Plan::stopping)
      .def_prop_ro("leader", &Plan::Leader)
      .def("batches_after", &Plan::BatchesAfter)
      .def("validation_part",
           [](const Plan& self, size_t rank) -> std::optional<std::tuple<size_t, size_t>> {
             const std::optional<roll::Part> part = self.ValidationPart(rank);
             if (!part) return std::nullopt;
             return std::tuple(part->index, part->count);
           })
      .def("best_to_load",
           [](const Plan& self, const fs::path& checkpoints) {
             return roll::BestToLoad(checkpoints, self);
           })
      .def("export_advice",
           [](const Plan& self, const fs::path& checkpoints, bool of_best) {
             return roll::ExportAdvice(checkpoints, self, of_best);
           })
      .def("stint_of", [](const Plan& self, size_t rank) {
        const roll::BatchRange& stint = self.stints.at(rank);
        return std::tuple(stint.share, stint.first, stint.count);
      });
}

}  // namespace

void BindRollCall(nb::module_& module) {
  BindPlan(module);
  nb::class_<Stats>(module, "Traffic");  // NOLINT(bugprone-unused-raii): it registers the type.
  nb::class_<BoundProgressTracker>(module, "ProgressTracker")
      .def(nb::init<std::shared_ptr<Store>, const std::vector<uint64_t>&, const roll::RunLength&,
                    uint64_t, bool>())
      .def("hold",
           [](const BoundProgressTracker& self, bool finished, bool asks_to_stop) {
             Call([&, &roll = self.get()] { return roll.Sync(finished, asks_to_stop); });
             return roll::Plan(self.roll->plan());
           })
      .def("has_next_batch",
           [](const BoundProgressTracker& self) { return self.roll->HasNextBatch(); })
      .def_prop_ro("is_async",
                   [](const BoundProgressTracker& self) { return self.roll->course().async; })
      .def("resume_at", &BoundProgressTracker::ResumeAt)
      .def("record_save", &BoundProgressTracker::RecordSave)
      .def("record_validation", [](const BoundProgressTracker& self,
                                   const Evaluation& valid) { self.roll->outcome().valid = valid; })
      .def("abort_for_restart",
           [](const BoundProgressTracker& self, const std::string& cause) {
             WithoutGil([&, &kv = self.store->kv()] { kv.abort(absl::UnavailableError(cause)); });
           })
      .def("count", [](const BoundProgressTracker& self, uint64_t examples,
                       double loss) { self.roll->Count(examples, loss); })
      .def("sum_traffic", [](const BoundProgressTracker& self) {
        return CallForValue([&roll = self.get()] { return roll.SumTraffic(); });
      });
  module.attr("MAX_ATTEMPTS") = roll::kMaxAttempts;
  module.attr("NETWORK_PATIENCE") = roll::kNetworkPatience;
  module.def("held_out_count", HeldOutCount);
  module.def("checkpoint_to_start_from", roll::CheckpointToStartFrom);
  module.def("read_extra", [](const fs::path& checkpoints) {
    return CallForValue([&] { return ReadExtra(checkpoints, /*rank=*/0); });
  });
}

}  // namespace kvtrain::python

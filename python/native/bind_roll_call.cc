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
#include "worker/roll_call/checkpoints.h"
#include "worker/roll_call/roll_call.h"

namespace kvtrain::python {
namespace {

namespace fs = std::filesystem;

struct BoundRollCall {
  // A worker that is `outside` learns from the servers where the run is.
  BoundRollCall(std::shared_ptr<Store> owner, const std::vector<uint64_t>& batches,
                const roll::RunLength& length, uint64_t checkpoint_every, bool outside)
      : store(std::move(owner)) {
    const roll::Course course{
        .batches = batches, .length = length, .checkpoint_every = checkpoint_every, .saves = true};
    roll = CallForValue([&, &kv = store->kv()] { return RollCall::Open(kv, course, outside); });
  }

  // `position` is JSON.
  void ResumeAt(const fs::path& checkpoints, const std::string& position,
                bool same_validation) const {
    Call([&]() -> absl::Status {
      const roll::Course& course = roll->course();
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

  RollCall& get() const {
    store->kv();
    return *roll;
  }

  std::shared_ptr<Store> store;
  std::unique_ptr<RollCall> roll;
};

void BindPlan(nb::module_& module) {
  using roll::Plan;
  nb::enum_<roll::Task>(module, "Task")
      .value("begin", roll::Task::kBegin)
      .value("train", roll::Task::kTrain)
      .value("save", roll::Task::kSave)
      .value("review", roll::Task::kReview)
      .value("export", roll::Task::kExport)
      .value("stopped", roll::Task::kStopped)
      .value("finished", roll::Task::kFinished);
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
        const roll::Stint& stint = self.stints.at(rank);
        return std::tuple(stint.share, stint.first, stint.count);
      });
}

}  // namespace

void BindRollCall(nb::module_& module) {
  BindPlan(module);
  nb::class_<Stats>(module, "Traffic");  // NOLINT(bugprone-unused-raii): it registers the type.
  nb::class_<BoundRollCall>(module, "RollCall")
      .def(nb::init<std::shared_ptr<Store>, const std::vector<uint64_t>&, const roll::RunLength&,
                    uint64_t, bool>())
      .def("hold",
           [](const BoundRollCall& self, bool finished, bool asks_to_stop) {
             Call([&, &roll = self.get()] { return roll.Hold(finished, asks_to_stop); });
             return roll::Plan(self.roll->plan());
           })
      .def("has_next_batch", [](const BoundRollCall& self) { return self.roll->HasNextBatch(); })
      .def_prop_ro("is_async", [](const BoundRollCall& self) { return self.roll->course().async; })
      .def("resume_at", &BoundRollCall::ResumeAt)
      .def("record_save", &BoundRollCall::RecordSave)
      .def("record_validation", [](const BoundRollCall& self,
                                   const Evaluation& valid) { self.roll->outcome().valid = valid; })
      .def("abort_for_restart",
           [](const BoundRollCall& self, const std::string& cause) {
             WithoutGil([&, &kv = self.store->kv()] { kv.abort(absl::UnavailableError(cause)); });
           })
      .def("count", [](const BoundRollCall& self, uint64_t examples,
                       double loss) { self.roll->Count(examples, loss); })
      .def("sum_traffic", [](const BoundRollCall& self) {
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

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "python/native/bindings.h"
#include "python/native/store.h"
#include "worker/roll_call/roll_call.h"

namespace kvtrain::python {
namespace {

struct BoundRollCall {
  // `position` is JSON, or empty for a run that begins. A worker that is `outside` learns it.
  BoundRollCall(std::shared_ptr<Store> owner, const std::vector<uint64_t>& batches, uint64_t epochs,
                uint64_t checkpoint_every, const std::string& position, bool outside)
      : store(std::move(owner)) {
    KVStore& kv = store->kv();
    Call([&]() -> absl::Status {
      roll::Position start = roll::Position::AtStart(batches.size());
      if (!position.empty()) {
        KVTRAIN_ASSIGN(start,
                       roll::Position::FromJson(nlohmann::json::parse(position), batches.size()));
      }
      std::optional<roll::Plan> plan;
      if (!outside) plan = roll::PlanBefore(std::move(start), !position.empty());
      KVTRAIN_ASSIGN(roll,
                     RollCall::Open(kv, {batches, epochs, checkpoint_every}, std::move(plan)));
      return absl::OkStatus();
    });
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
      .value("stopped", roll::Task::kStopped)
      .value("finished", roll::Task::kFinished);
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
      .def(nb::init<std::shared_ptr<Store>, const std::vector<uint64_t>&, uint64_t, uint64_t,
                    const std::string&, bool>())
      .def("hold",
           [](const BoundRollCall& self, bool finished, bool asks_to_stop) {
             Call([&, &roll = self.get()] { return roll.Hold(finished, asks_to_stop); });
             return roll::Plan(self.roll->plan());
           })
      .def("count", [](const BoundRollCall& self, uint64_t examples,
                       double loss) { self.roll->Count(examples, loss); })
      .def("sum_traffic", [](const BoundRollCall& self) {
        return CallForValue([&roll = self.get()] { return roll.SumTraffic(); });
      });
}

}  // namespace kvtrain::python

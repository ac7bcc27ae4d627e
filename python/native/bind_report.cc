#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "python/native/bindings.h"
#include "python/native/store.h"
#include "worker/report/reporter.h"
#include "worker/report/run_results.h"

namespace kvtrain::python {
namespace {

namespace fs = std::filesystem;

// A name, a type, a shape and the bytes.
using Exported = std::tuple<std::string, std::string, std::vector<uint64_t>,
                            nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>>;

// All that can go wrong with a report is its files.
void Write(absl::FunctionRef<absl::Status()> write) {
  absl::Status status;
  WithoutGil([&] { status = write(); });
  if (status.ok()) return;
  PyErr_SetString(PyExc_OSError, std::string(status.message()).c_str());
  throw nb::python_error();
}

class BoundReporter {
 public:
  BoundReporter(std::shared_ptr<Store> store, const fs::path& folder, const std::string& headline,
                const roll::RunLength& length, const std::string& settings,
                const std::map<std::string, std::string>& model_metadata,
                const roll::Position& from)
      : store_(std::move(store)) {
    const RunDescription run{headline, length, nlohmann::ordered_json::parse(settings),
                             model_metadata};
    KVStore& kv = store_->kv();
    Write([&]() -> absl::Status {
      KVTRAIN_ASSIGN(reporter_, Reporter::Open(folder, run, kv, from));
      return absl::OkStatus();
    });
  }

  void OnStep(size_t epoch, uint64_t step, uint64_t examples, uint64_t size, double loss) {
    Write([&] { return reporter_->OnStep({epoch, step, examples, size, loss}); });
  }

  void OnEpoch(const EpochReport& report) {
    Write([&] { return reporter_->OnEpoch(report); });
  }

  void Finish(const std::vector<Exported>& model, const roll::Position& end, bool of_best,
              const Stats& traffic) {
    std::vector<SafeTensor> tensors;
    tensors.reserve(model.size());
    for (const auto& [name, dtype, shape, bytes] : model) {
      tensors.push_back({name, dtype, shape, std::as_bytes(std::span(bytes.data(), bytes.size()))});
    }
    const roll::EpochResult& exported = of_best ? end.history.best : end.history.last;
    Write([&] { return reporter_->Finish(tensors, exported, end, traffic); });
  }

  void Say(const std::string& line) {
    Write([&] { return reporter_->Say(line); });
  }

 private:
  const std::shared_ptr<Store> store_;
  std::unique_ptr<Reporter> reporter_;
};

}  // namespace

void BindReport(nb::module_& module) {
  using Figure = std::optional<double>;
  nb::class_<Evaluation>(module, "Evaluation")
      .def(nb::init<uint64_t, double, Figure, Figure>())
      .def_ro("examples", &Evaluation::examples)
      .def_ro("loss", &Evaluation::loss);
  nb::class_<EpochReport>(module, "EpochReport")
      .def(nb::init<>())
      .def_rw("epoch", &EpochReport::epoch)
      .def_rw("step", &EpochReport::step)
      .def_rw("lr", &EpochReport::lr)
      .def_rw("train_loss", &EpochReport::train_loss)
      .def_rw("train_examples", &EpochReport::train_examples)
      .def_rw("train_seconds", &EpochReport::train_seconds)
      .def_rw("valid", &EpochReport::valid);
  nb::class_<BoundReporter>(module, "Reporter")
      .def(nb::init<std::shared_ptr<Store>, const fs::path&, const std::string&,
                    const roll::RunLength&, const std::string&,
                    const std::map<std::string, std::string>&, const roll::Position&>())
      .def("on_step", &BoundReporter::OnStep)
      .def("on_epoch", &BoundReporter::OnEpoch)
      .def("say", &BoundReporter::Say)
      .def("finish", &BoundReporter::Finish);
  module.def("holds_run",
             [](const fs::path& folder) { return !job_folder::CheckUnused(folder).ok(); });
  module.def("holds_checkpoints",
             [](const fs::path& folder) { return !ListCheckpoints(folder).empty(); });
  module.def("remove_run", [](const fs::path& folder) {
    Write([&] { return job_folder::RemoveResults(folder); });
  });
  module.def("set_aside_results", [](const fs::path& folder) {
    Write([&] { return job_folder::SetAsideResults(folder); });
  });
  module.def("lock_job_dir", [](const std::shared_ptr<Store>& store, const fs::path& folder) {
    Call([&, &kv = store->kv()] { return job_folder::Lock(kv, folder); });
  });
  module.def("unlock_job_dir", [](const std::shared_ptr<Store>& store, const fs::path& folder) {
    job_folder::Unlock(store->kv(), folder);
  });
  module.def("new_job_dir", job_folder::NewName);
}

}  // namespace kvtrain::python

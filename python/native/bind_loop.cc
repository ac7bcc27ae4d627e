#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/job/job_folder.h"
#include "kvstore/job/stop_cause.h"
#include "python/native/bindings.h"
#include "python/native/python_trainable.h"
#include "python/native/store.h"
#include "worker/data/tabular/holdout.h"
#include "worker/loop/train_loop.h"
#include "worker/metrics/auc_accumulator.h"

namespace kvtrain::python {
namespace {

constexpr loop::OptionNames kTrainerOptionNames = {"job_dir", "resume=True", "overwrite=True",
                                                   "init_from=", "learning rate"};

// As DatasetReader counts them: a single example at the end joins the batch before it.
uint64_t CountBatches(uint64_t examples, uint64_t batch_size) {
  return std::max<uint64_t>(1, examples / batch_size + (examples % batch_size > 1 ? 1 : 0));
}

// A stream has 0 `examples`, since its length is unknown.
loop::DataSpec ParseDataSpec(const nlohmann::ordered_json& json) {
  const uint64_t examples = json.at("examples");
  const auto shard_sizes = [examples](const loop::Division& division) {
    if (examples == 0) return std::vector(division.shards, loop::kUnknownSize);
    return loop::RoundRobinSizes(
        CountBatches(examples - division.first_example, division.batch_size), division.shards);
  };
  return {.examples = examples,
          .batch_size = json.at("batch_size"),
          .shard_sizes = shard_sizes,
          .access = json.at("sharded") ? loop::ShardAccess::kOwnerOnly
                    : examples > 0     ? loop::ShardAccess::kRandom
                                       : loop::ShardAccess::kSequential,
          .rebatches = examples > 0};
}

// `text` is the JSON that kvtrain.torch.training.loop_config makes.
loop::LoopConfig ParseLoopConfig(const std::string& text, const loop::RunFolder& folder,
                                 const RunLength& length) {
  const auto json = nlohmann::ordered_json::parse(text);
  const nlohmann::json settings = json.at("settings");
  const auto& summary = json.at("summary");
  return {.folder = folder,
          .data = ParseDataSpec(json.at("data")),
          .length = length,
          .monitor = {json.at("monitor"), json.at("higher_is_better")},
          .settings = {settings.at("data"), settings.at("model"), settings.at("validation"),
                       settings.at("length"), settings.at("training")},
          .description = {.data_notes = json.at("data_notes"),
                          .data = json.at("data").at("description"),
                          .settings = summary,
                          .model_metadata = {{"model", summary.at("model").get<std::string>()}}},
          .names = kTrainerOptionNames,
          .nonfinite_tensors = json.at("nonfinite_tensors").get<std::set<std::string>>(),
          .export_type = ExportTypeNamed(json.at("export_dtype").get<std::string>()).value(),
          .checkpoint_every = json.at("checkpoint_every"),
          .sync_interval = std::chrono::milliseconds(json.at("sync_milliseconds").get<int>()),
          .idle_steps = true,
          .rejoining = json.at("rejoining")};
}

std::optional<std::string> RunLoop(const std::shared_ptr<Store>& store, const std::string& config,
                                   const loop::RunFolder& folder, const RunLength& length,
                                   nb::object object) {
  PythonTrainable trainable(std::move(object));
  absl::StatusOr<loop::LoopResult> result;
  Call([&, &kv = store->kv()] {
    result = loop::RunTrainLoop(kv, ParseLoopConfig(config, folder, length), trainable);
    return absl::OkStatus();
  });
  if (!result.ok()) trainable.RaiseLoopError(result.status());
  if (result->stopped) return std::nullopt;
  return result->summary;
}

// pathlib drops one of the slashes of s3://.
std::filesystem::path AsTyped(const std::filesystem::path& path) {
  return blob::IsRemote(path) ? blob::Absolute(path) : path;
}

void BindRunFolder(nb::module_& module) {
  using loop::RunFolder;
  using Path = std::filesystem::path;
  nb::class_<RunFolder>(module, "RunFolder")
      .def(
          "__init__",
          [](RunFolder* self, const Path& path, bool overwrite, bool resume,
             const std::optional<Path>& init_from, int keep) {
            new (self) RunFolder{AsTyped(path),
                                 /*follows_leader=*/true,
                                 overwrite,
                                 resume,
                                 AsTyped(init_from.value_or(Path())),
                                 keep};
          },
          nb::arg("path"), nb::arg("overwrite"), nb::arg("resume"), nb::arg("init_from").none(),
          nb::arg("keep"))
      .def("agree_on_path",
           [](RunFolder& self, const std::shared_ptr<Store>& store, bool rejoining) {
             Call([&, &kv = store->kv()] { return self.AgreeOnPath(kv, rejoining); });
           })
      .def_prop_ro("checkpoints", &RunFolder::checkpoints)
      .def_ro("path", &RunFolder::path)
      .def_ro("resume", &RunFolder::resume)
      .def_ro("keep", &RunFolder::keep);
  module.def("new_job_dir", job_folder::NewName);
  module.def("read_extra", [](const Path& checkpoints) {
    return CallForValue([&] { return ReadExtra(AsTyped(checkpoints), /*rank=*/0); });
  });
}

}  // namespace

void BindLoop(nb::module_& module) {
  BindRunFolder(module);
  nb::enum_<loop::TrainPhase>(module, "TrainPhase")
      .value("begin", loop::TrainPhase::kBegin)
      .value("train", loop::TrainPhase::kTrain)
      .value("save", loop::TrainPhase::kSave)
      .value("end_epoch", loop::TrainPhase::kEndEpoch)
      .value("export", loop::TrainPhase::kExport)
      .value("stopped", loop::TrainPhase::kStopped)
      .value("finished", loop::TrainPhase::kFinished);
  nb::class_<RunLength>(module, "RunLength")
      .def(nb::init<uint64_t, uint64_t>())
      .def_static("choose", &RunLength::Choose)
      .def_ro("epochs", &RunLength::epochs)
      .def_rw("patience", &RunLength::patience)
      .def_rw("patience_steps", &RunLength::patience_steps);
  nb::class_<loop::RunProgress>(module, "RunProgress")
      .def_ro("epoch", &loop::RunProgress::epoch)
      .def_ro("batches", &loop::RunProgress::batches)
      .def_ro("steps", &loop::RunProgress::steps);
  nb::class_<Evaluation>(module, "Evaluation")
      .def(nb::init<uint64_t, double, std::map<std::string, double>>())
      .def_ro("loss", &Evaluation::loss)
      .def_ro("metrics", &Evaluation::metrics);
  module.attr("NETWORK_PATIENCE") = kNetworkPatience;
  module.attr("STOPPED_BY_SIGNAL") = kStoppedBySignal;
  module.def("held_out_count", HeldOutCount);
  module.def("exact_auc",
             [](const nb::ndarray<const double, nb::c_contig, nb::device::cpu>& scored) {
               return ExactAuc({scored.data(), scored.size()});
             });
  module.def("run_train_loop", RunLoop);
}

}  // namespace kvtrain::python

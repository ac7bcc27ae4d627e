// The training loop of both `kvtrain train` and Python's Trainer. It decides when to train,
// validate, save and stop, goes on when workers are lost, and writes the job folder. The model and
// the data are behind Trainable.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/kvstore.h"
#include "worker/loop/data_spec.h"
#include "worker/loop/option_names.h"
#include "worker/loop/run_folder.h"
#include "worker/loop/run_settings.h"
#include "worker/loop/stream.h"
#include "worker/loop/trainable.h"
#include "worker/report/reporter.h"

namespace kvtrain::loop {

struct LoopConfig {
  RunFolder folder;
  DataSpec data;
  RunLength length;
  Monitor monitor;
  RunSettings settings;
  RunDescription description;
  OptionNames names;
  // The exported tensors that may hold NaN or infinity, such as a mask. Any other is refused.
  std::set<std::string> nonfinite_tensors;
  // Of the tables' rows.
  ExportType export_type = ExportType::kFloat32;

  // These three are as in RunSpec.
  uint64_t checkpoint_every = 0;
  Duration sync_interval = kDefaultSyncInterval;
  Duration min_save_interval = kMinSaveInterval;

  // These two are for a run of endless length. `stream` must outlive the loop.
  Stream* stream = nullptr;
  Duration publish_interval{};

  // A worker that has no batch for a step gets a call of Step all the same, to keep its copy of
  // the model current. In an asynchronous run it gets one such call between two syncs.
  bool idle_steps = false;
  // This worker was restarted or came late, and has yet to be admitted to the running job.
  bool rejoining = false;
};

struct LoopResult {
  // On a signal, the run was saved and stopped, or this worker has withdrawn from the job.
  bool stopped = false;
  // Otherwise, the text of summary.json.
  std::string summary;
};

// Runs one worker's part of a training run. Every worker calls it, also one that is restarted.
absl::StatusOr<LoopResult> RunTrainLoop(KVStore& store, LoopConfig config, Trainable& trainable);

}  // namespace kvtrain::loop

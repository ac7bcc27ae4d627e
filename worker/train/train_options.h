#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "kvstore/format/row_export.h"
#include "kvstore/options.h"
#include "worker/loop/plan.h"
#include "worker/loop/run_folder.h"
#include "worker/models/local_steps.h"
#include "worker/models/recipes.h"

namespace kvtrain {

struct TrainOptions {
  Recipe recipe;
  Compression compression;
  RunLength length = {10};
  // For each worker.
  size_t batch_size = 64;
  // Of the epoch that a resumed run has to finish, if its workers had changed, and else 0.
  size_t resumed_batch_size = 0;
  uint64_t seed = 0;
  TableOptions tables = {};
  ExportType export_type = ExportType::kFloat32;
  // Fetches each batch's rows during the batch before. Results do not depend on it.
  bool prefetches = true;
  std::optional<LocalStepOptions> local_steps = {};

  loop::RunFolder folder = {};
  // These three are as in loop::RunSpec.
  uint64_t checkpoint_every = 0;
  Duration sync_interval = loop::kDefaultSyncInterval;
  Duration min_save_interval = loop::kMinSaveInterval;
  // For a run of endless length.
  Duration publish_interval{};
  // The learning rate rises from 0 over the run's first so many steps.
  uint64_t warmup_steps = 0;

  // These are only recorded: the store and the ComputeGroup were made with them.
  uint64_t staleness = 0;
  std::string device = {};
  int threads = 0;

  WarningHandler on_warning = {};
};

}  // namespace kvtrain

#include <filesystem>

#include "kernels/open_compute.h"
#include "kvstore/base/status.h"
#include "tools/cli/console.h"
#include "tools/cli/data_flags.h"
#include "tools/commands/commands.h"
#include "tools/launch/cores.h"
#include "tools/launch/run_as_worker.h"
#include "worker/data/load.h"
#include "worker/report/job_folder.h"
#include "worker/reported_training.h"

DEFINE_string(model, "",
              "NAME: mlp, cnn or a file of layers for images; fm, deepfm or dlrm; linear");
DEFINE_string(optimizer, "", "NAME: sgd, adam, adamw, adagrad, rowadagrad, rmsprop or ftrl");
DEFINE_double(lr, 0, "RATE: the learning rate (by default one that suits the optimizer)");
DEFINE_double(momentum, 0, "M: for sgd (0.9) and rmsprop (0)");
DEFINE_double(weight_decay, 0, "D: for all optimizers but ftrl (0, and 0.01 for adamw)");
DEFINE_string(schedule, "", "NAME: cosine (the default for IDX) or constant");
DEFINE_int32(embedding_dim, 16, "N: the factors of each id, for fm, deepfm and dlrm (16)");
DEFINE_string(row_compression, "", "NAME: the compression of table rows (as --compression)");
DEFINE_int64(min_count, 1, "N: store an id's row once this many steps have had it (1)");
DEFINE_int64(ttl_steps, 0, "N: drop a row after this many steps without it");
DEFINE_int64(max_rows, 0, "N: keep at most this many rows in each table, the most recent");
DEFINE_int32(epochs, 10, "N: passes over the training data (5 for fm, deepfm and dlrm, else 10)");
DEFINE_int32(batch_size, 64, "N: examples in each worker's batch (64)");
DEFINE_string(device, "cpu", "NAME: cpu (default), cuda, cuda:N or cuda:N,M,...");
DEFINE_bool(force_nccl, false, "go through NCCL even with one GPU, to try it out");
DEFINE_int32(threads, 0,
             "N: each worker's threads for arithmetic (an equal share of the host's cores)");
DEFINE_bool(overwrite, false, "replace the results of an earlier run in the job's folder");

namespace kvtrain {
namespace {

RecipeChoices ReadRecipeChoices(const Arguments& arguments) {
  return {.model = FLAGS_model,
          .optimizer = FLAGS_optimizer,
          .schedule = FLAGS_schedule,
          .lr = arguments.IfGiven("lr", FLAGS_lr),
          .momentum = arguments.IfGiven("momentum", FLAGS_momentum),
          .weight_decay = arguments.IfGiven("weight_decay", FLAGS_weight_decay),
          .dim = arguments.IfGiven<size_t>("embedding_dim", FLAGS_embedding_dim)};
}

absl::StatusOr<TableOptions> ReadTableOptions(const Arguments& arguments,
                                              const Compression& dense) {
  TableOptions options{.compression = dense};
  if (arguments.Has("row_compression")) {
    KVTRAIN_ASSIGN(options.compression, Compression::named(FLAGS_row_compression));
  }
  KVTRAIN_TRY(CheckRange("min_count", FLAGS_min_count, 1, INT32_MAX));
  options.min_count = FLAGS_min_count;
  if (arguments.Has("ttl_steps"))
    KVTRAIN_TRY(CheckRange("ttl_steps", FLAGS_ttl_steps, 1, INT64_MAX));
  if (arguments.Has("max_rows")) KVTRAIN_TRY(CheckRange("max_rows", FLAGS_max_rows, 1, INT64_MAX));
  options.ttl_steps = arguments.IfGiven<uint64_t>("ttl_steps", FLAGS_ttl_steps);
  options.max_rows = arguments.IfGiven<uint64_t>("max_rows", FLAGS_max_rows);
  return options;
}

absl::Status CheckHasTables(const Arguments& arguments, const Recipe& recipe) {
  for (const char* flag : {"row_compression", "min_count", "ttl_steps", "max_rows"}) {
    if (arguments.Has(flag) && !recipe.factors)
      return Invalid(Spelled(flag), " is for tables, and ", recipe.model, " has none");
  }
  return absl::OkStatus();
}

absl::Status TrainAndReport(const std::string& folder, const TrainOptions& options,
                            const RunFacts& facts, const Data& data, ComputeGroup& computes,
                            KVStore& store) {
  if (store.rank() != 0) {
    TrainObserver silent;
    return Train(options, data, computes, store, silent).status();
  }
  KVTRAIN_TRY(FLAGS_overwrite ? job_folder::RemoveResults(folder)
                              : job_folder::CheckUnused(folder));
  return TrainWithReport(folder, options, facts, data, computes, store);
}

absl::Status RunTrain(const Arguments& arguments) {
  KVTRAIN_ASSIGN(Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const StoreChoice choice, ReadStoreChoice(arguments));
  KVTRAIN_TRY(CheckRange("epochs", FLAGS_epochs, 1, 1'000'000));
  KVTRAIN_TRY(CheckRange("batch_size", FLAGS_batch_size, 1, 1 << 24));
  if (arguments.Has("threads")) KVTRAIN_TRY(CheckRange("threads", FLAGS_threads, 1, 1024));
  const RecipeChoices choices = ReadRecipeChoices(arguments);
  KVTRAIN_TRY(CheckChoices(choices));
  KVTRAIN_TRY(CheckRange("embedding_dim", FLAGS_embedding_dim, 1, kMostFactorDim));
  KVTRAIN_ASSIGN(const DataOptions data_options,
                 ReadDataOptions(arguments, WantsCluster(arguments)));
  TrainOptions options{.epochs = static_cast<size_t>(FLAGS_epochs),
                       .batch_size = static_cast<size_t>(FLAGS_batch_size),
                       .seed = FLAGS_seed};
  KVTRAIN_ASSIGN(options.compression, ReadCompression(arguments));
  KVTRAIN_ASSIGN(options.tables, ReadTableOptions(arguments, options.compression));

  if (settings.job_dir.empty()) settings.job_dir = job_folder::NewName();
  if (!FLAGS_overwrite) KVTRAIN_TRY(job_folder::CheckUnused(settings.job_dir));
  if (WantsCluster(arguments)) return RelaunchAsCluster(arguments, settings);

  // All input is read before the job is joined, so that bad input is never a failed job.
  const RunFacts facts{FLAGS_compression, FLAGS_device,
                       arguments.IfGiven("threads", FLAGS_threads)
                           .value_or(CoresPerWorker(settings.local_workers.value_or(1)))};
  KVTRAIN_ASSIGN(const std::unique_ptr<ComputeGroup> computes,
                 OpenComputeGroup(facts.device, facts.threads, FLAGS_force_nccl));
  KVTRAIN_ASSIGN(const Data data, LoadData(data_options));
  KVTRAIN_ASSIGN(options.recipe, ChooseRecipe(choices, data, options.batch_size));
  KVTRAIN_TRY(CheckHasTables(arguments, options.recipe));
  if (!arguments.Has("epochs")) options.epochs = options.recipe.usual_epochs;
  return RunAsWorker(arguments, settings, choice, [&](KVStore& store) {
    return TrainAndReport(settings.job_dir, options, facts, data, *computes, store);
  });
}

}  // namespace

Command TrainCommand() {
  return {"train",
          "Trains a built-in model: in one process, on a local cluster, or as one worker.",
          "--train PATH [--valid PATH] [--workers N --servers M] [FLAGS]",
          WithLauncherFlags({"model",
                             "train",
                             "train_labels",
                             "valid",
                             "valid_labels",
                             "valid_fraction",
                             "format",
                             "task",
                             "label",
                             "label_map",
                             "columns",
                             "numeric",
                             "text",
                             "ignore",
                             "delimiter",
                             "workers",
                             "servers",
                             "mode",
                             "staleness",
                             "compression",
                             "threshold",
                             "optimizer",
                             "lr",
                             "momentum",
                             "weight_decay",
                             "schedule",
                             "embedding_dim",
                             "row_compression",
                             "min_count",
                             "ttl_steps",
                             "max_rows",
                             "epochs",
                             "batch_size",
                             "seed",
                             "device",
                             "force_nccl",
                             "threads",
                             "overwrite"}),
          Command::Words::kNone,
          RunTrain};
}

}  // namespace kvtrain

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <vector>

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
#include "worker/resume/origin.h"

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
DEFINE_bool(overwrite, false,
            "replace the results and checkpoints of an earlier run in the job's folder");
DEFINE_int64(checkpoint_every, 0, "STEPS: save a checkpoint this often, and at the end");
DEFINE_bool(resume, false, "go on from the newest checkpoint in the job's folder, if it has one");
DEFINE_string(init_from, "",
              "DIR: start from the values and optimizer state of another run's checkpoint");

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

std::atomic<bool> asked_to_stop = false;

// Names the folder if need be, and checks it as far as can be done before the job.
absl::Status ReadCheckpointOptions(const Arguments& arguments, Environment& settings,
                                   TrainOptions& options) {
  if (arguments.Has("checkpoint_every"))
    KVTRAIN_TRY(CheckRange("checkpoint_every", FLAGS_checkpoint_every, 1, INT64_MAX));
  options.checkpoint_every = FLAGS_checkpoint_every;
  if (FLAGS_resume && settings.job_dir.empty())
    return Invalid("--resume needs the --job-dir of the run");
  options.resume = FLAGS_resume || settings.resume;
  if (settings.job_dir.empty()) settings.job_dir = job_folder::NewName();
  options.checkpoints = job_folder::CheckpointsOf(settings.job_dir);
  if (arguments.Has("init_from")) {
    KVTRAIN_ASSIGN(options.init_from, LocateCheckpoints(FLAGS_init_from, settings.job_dir));
  }
  // Under a launcher this worker may be coming back to its own run. The leader checks again.
  if (FLAGS_overwrite || options.resume || !settings.scheduler.empty()) return absl::OkStatus();
  return job_folder::CheckUnused(settings.job_dir);
}

// Every worker calls it. One that was given no folder may yet come to lead.
absl::StatusOr<std::string> FolderOfFirstWorker(KVStore& store, const std::string& own) {
  const std::string path = std::filesystem::absolute(own);
  std::array length = {static_cast<double>(path.size())};
  KVTRAIN_TRY(store.broadcast("kvtrain/folder_length", length, length, {.reduction = true}));
  std::vector<float> letters(path.begin(), path.end());
  letters.resize(static_cast<size_t>(length[0]));
  KVTRAIN_TRY(store.broadcast("kvtrain/folder", letters, letters, {.reduction = true}));
  return std::string(letters.begin(), letters.end());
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
  KVTRAIN_ASSIGN(DataOptions data_options, ReadDataOptions(arguments, WantsCluster(arguments)));
  TrainOptions options{.epochs = static_cast<size_t>(FLAGS_epochs),
                       .batch_size = static_cast<size_t>(FLAGS_batch_size),
                       .seed = FLAGS_seed};
  KVTRAIN_ASSIGN(options.compression, ReadCompression(arguments));
  KVTRAIN_ASSIGN(options.tables, ReadTableOptions(arguments, options.compression));

  const bool folder_is_made_up = settings.job_dir.empty();
  KVTRAIN_TRY(ReadCheckpointOptions(arguments, settings, options));
  if (WantsCluster(arguments)) return RelaunchAsCluster(arguments, settings);

  // All input is read before the job is joined, so that bad input is never a failed job.
  const RunFacts facts{FLAGS_compression, FLAGS_device,
                       arguments.IfGiven("threads", FLAGS_threads)
                           .value_or(CoresPerWorker(settings.local_workers.value_or(1)))};
  KVTRAIN_ASSIGN(const std::unique_ptr<ComputeGroup> computes,
                 OpenComputeGroup(facts.device, facts.threads, FLAGS_force_nccl));
  KVTRAIN_ASSIGN(const Origin origin, Origin::Find(options));
  data_options.inherited = origin.Inherited();
  KVTRAIN_ASSIGN(const Data data, LoadData(data_options));
  KVTRAIN_ASSIGN(options.recipe, ChooseRecipe(choices, data, options.batch_size));
  KVTRAIN_TRY(CheckHasTables(arguments, options.recipe));
  if (!arguments.Has("epochs")) options.epochs = options.recipe.usual_epochs;

  ReportOptions report{settings.job_dir, FLAGS_overwrite, facts,
                       [] { return asked_to_stop.load(); }, PrintWarning};
  bool complete = true;
  absl::Status status = RunAsWorker(arguments, settings, choice, [&](KVStore& store) {
    std::signal(SIGTERM, [](int /*signal*/) { asked_to_stop = true; });
    KVTRAIN_ASSIGN(const std::string first, FolderOfFirstWorker(store, settings.job_dir));
    if (folder_is_made_up && store.rank() != 0) {
      report.folder = first;
      options.checkpoints = job_folder::CheckpointsOf(first);
    }
    KVTRAIN_ASSIGN(complete, TrainWithReport(report, options, data, *computes, store));
    return complete ? absl::OkStatus()
                    : absl::AbortedError("stopped by SIGTERM; a checkpoint was saved");
  });
  if (complete) return status;
  // Whatever started the job must not take it for done.
  std::signal(SIGTERM, SIG_DFL);
  std::raise(SIGTERM);
  return status;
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
                             "encoding",
                             "decimal",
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
                             "checkpoint_every",
                             "resume",
                             "init_from",
                             "overwrite"}),
          Command::Words::kNone,
          RunTrain};
}

}  // namespace kvtrain

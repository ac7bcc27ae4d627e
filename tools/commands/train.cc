#include <array>
#include <filesystem>
#include <vector>

#include "kernels/open/open_compute.h"
#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/commands/data_flags.h"
#include "tools/launch/run_as_worker.h"
#include "tools/process/cores.h"
#include "worker/data/load/load.h"
#include "worker/data/text/files.h"
#include "worker/report/run_results.h"
#include "worker/train/origin.h"
#include "worker/train/reported_training.h"
#include "worker/train/stop_signals.h"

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
DEFINE_int32(
    epochs, 10,
    "N: passes over the training data (by default until the validation loss stops falling)");
DEFINE_int32(batch_size, 64, "N: examples in each worker's batch (64)");
DEFINE_string(device, "cpu", "NAME: cpu (default), cuda, cuda:N or cuda:N,M,...");
DEFINE_bool(force_nccl, false, "go through NCCL even with one GPU, to try it out");
DEFINE_int32(threads, 0,
             "N: each worker's threads for arithmetic (an equal share of the host's cores)");
DEFINE_bool(overwrite, false,
            "replace the results and checkpoints of an earlier run in the job's folder");
DEFINE_int64(checkpoint_every, 0, "STEPS: also save a checkpoint this often");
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
    if (options.compression.type == Compression::Type::kTwoBit)
      return Invalid("--row-compression cannot be 2bit, which leaves rows whole; use 2bit-auto");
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

// A worker can do nothing with those that shape a job, and nor can a run in one process.
absl::Status CheckJobFlags(const Arguments& arguments, const Environment& settings) {
  KVTRAIN_ASSIGN(const PsLiteVariables place, ReadPsLiteVariables());
  // Where every role gets this command, the scheduler reads them.
  if (WantsCluster(arguments) || !place.role.empty()) return absl::OkStatus();
  if (settings.scheduler.empty()) {
    for (const char* flag : {"min_workers", "max_restarts", "transport"}) {
      if (arguments.Has(flag)) return Invalid(Spelled(flag), " needs a cluster; add --workers 1");
    }
    return absl::OkStatus();
  }
  for (const char* flag :
       {"replicas", "min_workers", "max_restarts", "partitions", "metrics_port"}) {
    if (arguments.Has(flag))
      return Invalid("under a launcher, give ", Spelled(flag), " to the launcher");
  }
  return absl::OkStatus();
}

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

// So that a mistyped path is an error before there is a job to fail.
absl::Status CheckDataIsThere(const DataOptions& data) {
  for (const std::string* path :
       {&data.train, &data.train_labels, &data.valid, &data.valid_labels}) {
    if (!path->empty()) KVTRAIN_TRY(ListFiles(*path).status());
  }
  return absl::OkStatus();
}

// What the flags ask of one worker.
struct TrainRequest {
  RecipeChoices choices;
  DataOptions data;
  TrainOptions options;
  ReportOptions report;
  bool folder_is_made_up = false;
};

// Without --epochs, a resumed run ends as it was going to.
roll::RunLength ChooseLength(const Arguments& arguments, const Origin& origin, const Recipe& recipe,
                             const Data& data) {
  const auto asked = arguments.IfGiven<uint64_t>("epochs", FLAGS_epochs);
  if (const SavedRun* own = origin.own_run(); own != nullptr && !asked) return own->length;
  return roll::RunLength::Choose(asked, data.ValidationSource()->size() > 0, recipe.default_epochs,
                                 recipe.schedule == Schedule::kCosine,
                                 recipe.network ? roll::kNetworkPatience : roll::kTablePatience);
}

// The data is read within the job, so that the others hear of the progress and do not time out.
absl::StatusOr<Data> ReadData(const Arguments& arguments, const Origin& origin, DataOptions options,
                              KVStore& store) {
  options.inherited = origin.Inherited();
  const SavedRun* own = origin.own_run();
  options.hold_out =
      own != nullptr ? own->held_out : !arguments.Has("epochs") && !arguments.Has("valid_fraction");
  // A launcher lets the other workers save only if every one of them catches the signal.
  if (store.restarted()) stop_signals::Catch();
  options.on_progress = [&store] {
    if (stop_signals::WereCaught()) stop_signals::Raise();
    store.report_progress();
  };
  return LoadData(options);
}

// Returns whether the run is complete, rather than saved and stopped.
absl::StatusOr<bool> TrainAsWorker(const Arguments& arguments, TrainRequest request,
                                   ComputeGroup& computes, KVStore& store) {
  TrainOptions& options = request.options;
  if (!request.folder_is_made_up) KVTRAIN_TRY(job_folder::Lock(store, request.report.folder));
  KVTRAIN_ASSIGN(const Origin origin, Origin::Find(options));
  KVTRAIN_ASSIGN(const Data data, ReadData(arguments, origin, request.data, store));
  KVTRAIN_ASSIGN(options.recipe, ChooseRecipe(request.choices, data, options.batch_size));
  KVTRAIN_TRY(CheckHasTables(arguments, options.recipe));
  const roll::RunLength length = ChooseLength(arguments, origin, options.recipe, data);
  options.epochs = length.epochs;
  options.patience = length.patience;

  stop_signals::Catch();
  KVTRAIN_ASSIGN(const std::string first, FolderOfFirstWorker(store, request.report.folder));
  if (request.folder_is_made_up && store.rank() != 0) {
    request.report.folder = first;
    options.checkpoints = job_folder::CheckpointsOf(first);
  }
  KVTRAIN_TRY(job_folder::Lock(store, request.report.folder));
  return TrainWithReport(request.report, options, data, computes, store);
}

absl::Status RunTrain(const Arguments& arguments) {
  KVTRAIN_ASSIGN(Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const StoreChoice choice, ReadStoreChoice(arguments));
  KVTRAIN_TRY(CheckJobFlags(arguments, settings));
  KVTRAIN_TRY(CheckRange("epochs", FLAGS_epochs, 1, 1'000'000));
  KVTRAIN_TRY(CheckRange("batch_size", FLAGS_batch_size, 1, 1 << 24));
  if (arguments.Has("threads")) KVTRAIN_TRY(CheckRange("threads", FLAGS_threads, 1, 1024));
  TrainRequest request{.choices = ReadRecipeChoices(arguments),
                       .options = {.batch_size = static_cast<size_t>(FLAGS_batch_size),
                                   .seed = FLAGS_seed,
                                   .staleness = choice.options.staleness},
                       .folder_is_made_up = settings.job_dir.empty()};
  TrainOptions& options = request.options;
  KVTRAIN_TRY(CheckChoices(request.choices));
  KVTRAIN_TRY(CheckRange("embedding_dim", FLAGS_embedding_dim, 1, kMaxFactorDim));
  KVTRAIN_ASSIGN(request.data, ReadDataOptions(arguments, WantsCluster(arguments)));
  KVTRAIN_ASSIGN(options.compression, ReadCompression(arguments));
  KVTRAIN_ASSIGN(options.tables, ReadTableOptions(arguments, options.compression));
  KVTRAIN_TRY(ReadCheckpointOptions(arguments, settings, options));
  KVTRAIN_TRY(CheckDataIsThere(request.data));
  if (WantsCluster(arguments)) return RelaunchAsCluster(arguments, settings);

  const RunFacts facts{FLAGS_compression, FLAGS_device,
                       arguments.IfGiven("threads", FLAGS_threads)
                           .value_or(CoresPerWorker(settings.local_workers.value_or(1)))};
  KVTRAIN_ASSIGN(const std::unique_ptr<ComputeGroup> computes,
                 OpenComputeGroup(facts.device, facts.threads, FLAGS_force_nccl));
  request.report = {settings.job_dir, FLAGS_overwrite, facts, stop_signals::WereCaught,
                    PrintWarning};
  bool complete = true;
  absl::Status status = RunAsWorker(arguments, settings, choice, [&](KVStore& store) {
    KVTRAIN_ASSIGN(complete, TrainAsWorker(arguments, request, *computes, store));
    return complete ? absl::OkStatus()
                    : absl::AbortedError("stopped by a signal; a checkpoint was saved");
  });
  if (!complete) stop_signals::Raise();
  return status;
}

}  // namespace

Command TrainCommand() {
  return {
      "train",
      "Trains a built-in model: in one process, on a local cluster, or as one worker.",
      "--train PATH [--valid PATH] [--workers N --servers M] [FLAGS]",
      WithLauncherFlags(
          {"model",          "train",        "train_labels", "valid",         "valid_labels",
           "valid_fraction", "format",       "task",         "label",         "label_map",
           "columns",        "numeric",      "text",         "ignore",        "delimiter",
           "encoding",       "decimal",      "workers",      "servers",       "mode",
           "staleness",      "compression",  "threshold",    "optimizer",     "lr",
           "momentum",       "weight_decay", "schedule",     "embedding_dim", "row_compression",
           "min_count",      "ttl_steps",    "max_rows",     "epochs",        "batch_size",
           "seed",           "device",       "force_nccl",   "threads",       "checkpoint_every",
           "resume",         "init_from",    "overwrite"}),
      Command::Positionals::kNone,
      RunTrain};
}

}  // namespace kvtrain

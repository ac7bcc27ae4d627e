#include <unistd.h>

#include <cmath>
#include <memory>
#include <optional>
#include <string>

#include "kernels/open/open_compute.h"
#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "kvstore/job/stop_cause.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/commands/data_flags.h"
#include "tools/commands/export_flags.h"
#include "tools/commands/follow_flags.h"
#include "tools/launch/run_as_worker.h"
#include "tools/process/cores.h"
#include "worker/data/follow/spool.h"
#include "worker/data/load/load.h"
#include "worker/data/text/files.h"
#include "worker/loop/gather_json.h"
#include "worker/report/run_results.h"
#include "worker/train/follow_run.h"
#include "worker/train/starting_checkpoint.h"
#include "worker/train/stop_signals.h"
#include "worker/train/trainer.h"

DEFINE_string(model, "",
              "NAME: mlp, cnn or a file of layers for images; dcn, deepfm, dlrm or fm; linear");
DEFINE_string(optimizer, "", "NAME: sgd, adam, adamw, adagrad, rowadagrad, rmsprop or ftrl");
DEFINE_double(lr, 0, "RATE: the learning rate (by default one that suits the optimizer)");
DEFINE_double(momentum, 0, "M: for sgd (0.9) and rmsprop (0)");
DEFINE_double(weight_decay, 0, "D: for all optimizers but ftrl (0, and 0.01 for adamw)");
DEFINE_string(schedule, "", "NAME: cosine (the default for IDX), restarts (for dcn) or constant");
DEFINE_int32(embedding_dim, 16, "N: the factors of each id (16, and 8 for dcn)");
DEFINE_string(row_compression, "", "NAME: the compression of table rows (as --compression)");
DEFINE_string(row_dtype, "fp32", "TYPE: how the servers store table rows: fp32 (default) or bf16");
DEFINE_int64(min_count, 1, "N: store an id's row once this many steps have had it (1)");
DEFINE_int64(ttl_steps, 0, "N: drop a row after this many steps without it");
DEFINE_int64(max_rows, 0, "N: keep at most this many rows in each table, the most recent");
DEFINE_int32(
    epochs, 10,
    "N: passes over the training data (by default until the validation loss stops falling)");
DEFINE_int32(
    batch_size, 64,
    "N: examples in each worker's batch (64; for dcn from 16 to 1024, by the data's size)");
DEFINE_int64(local_steps, 0,
             "H: each worker steps its own dense parameters, and sends their change every H steps");
DEFINE_double(outer_lr, kvtrain::LocalStepOptions().outer_lr,
              "RATE: with --local-steps, the servers' rate for the workers' mean change (1)");
DEFINE_double(outer_momentum, kvtrain::LocalStepOptions().outer_momentum,
              "M: the Nesterov momentum of that outer step (0.6, or 0 with topk)");
DEFINE_string(device, "cpu", "NAME: cpu (default), cuda, cuda:N or cuda:N,M,...");
DEFINE_bool(force_nccl, false, "go through NCCL even with one GPU, to try it out");
DEFINE_int32(threads, 0,
             "N: each worker's threads for arithmetic (an equal part of the host's cores)");
DEFINE_bool(overwrite, false,
            "replace the results and checkpoints of an earlier run in the job's folder");
DEFINE_int64(checkpoint_every, 0, "STEPS: also save a checkpoint this often");
DEFINE_bool(resume, false, "go on from the newest checkpoint in the job's folder, if it has one");
DEFINE_string(init_from, "",
              "DIR: start from the values and optimizer state of another run's checkpoint");

namespace kvtrain {
namespace {

// A sync waits for the network and for every worker, which local steps are there to avoid.
constexpr Duration kLocalStepsSyncInterval = std::chrono::seconds(5);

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
  if (FLAGS_row_dtype != "fp32" && FLAGS_row_dtype != "bf16")
    return Invalid("--row-dtype: unknown type ", Quoted(FLAGS_row_dtype), "; use fp32 or bf16");
  if (FLAGS_row_dtype == "bf16") options.dtype = DType::kBFloat16;
  KVTRAIN_TRY(CheckRange("min_count", FLAGS_min_count, 1, INT32_MAX));
  options.min_count = FLAGS_min_count;
  if (arguments.Has("ttl_steps"))
    KVTRAIN_TRY(CheckRange("ttl_steps", FLAGS_ttl_steps, 1, INT64_MAX));
  if (arguments.Has("max_rows")) KVTRAIN_TRY(CheckRange("max_rows", FLAGS_max_rows, 1, INT64_MAX));
  options.ttl_steps = arguments.IfGiven<uint64_t>("ttl_steps", FLAGS_ttl_steps);
  options.max_rows = arguments.IfGiven<uint64_t>("max_rows", FLAGS_max_rows);
  return options;
}

absl::Status ReadLocalSteps(const Arguments& arguments, const StoreChoice& choice,
                            TrainOptions& options) {
  if (!arguments.Has("local_steps")) {
    for (const char* flag : {"outer_lr", "outer_momentum"}) {
      if (arguments.Has(flag)) return Invalid(Spelled(flag), " needs --local-steps");
    }
    return absl::OkStatus();
  }
  KVTRAIN_TRY(CheckRange("local_steps", FLAGS_local_steps, 1, INT32_MAX));
  if (choice.type != "dist_sync") return Invalid("--local-steps needs --mode sync");
  if (!std::isfinite(FLAGS_outer_lr) || FLAGS_outer_lr <= 0)
    return Invalid("--outer-lr must be finite and above 0, not ", FLAGS_outer_lr);
  if (std::isnan(FLAGS_outer_momentum) || FLAGS_outer_momentum < 0 || FLAGS_outer_momentum >= 1)
    return Invalid("--outer-momentum must be at least 0 and below 1, not ", FLAGS_outer_momentum);
  options.local_steps = {static_cast<uint64_t>(FLAGS_local_steps), FLAGS_outer_lr,
                         FLAGS_outer_momentum};
  // topk delivers a change many periods late, when momentum would only overshoot.
  if (options.compression.type == Compression::Type::kTopK && !arguments.Has("outer_momentum"))
    options.local_steps->outer_momentum = 0;
  options.sync_interval = kLocalStepsSyncInterval;
  if (!arguments.Has("compression")) options.compression.type = Compression::Type::kTwoBitAuto;
  return absl::OkStatus();
}

absl::Status CheckHasTables(const Arguments& arguments, const Recipe& recipe) {
  for (const char* flag :
       {"row_compression", "row_dtype", "export_dtype", "min_count", "ttl_steps", "max_rows"}) {
    if (arguments.Has(flag) && !recipe.factors)
      return Invalid(Spelled(flag), " is for tables, and ", recipe.model, " has none");
  }
  return absl::OkStatus();
}

// Refuses the flags that shape a job where they could have no effect: in a launcher's worker, and
// in a run in one process.
absl::Status CheckJobFlags(const Arguments& arguments, const Environment& settings) {
  KVTRAIN_ASSIGN(const PsLiteVariables place, ReadPsLiteVariables());
  // Where every role gets this command, the scheduler reads them.
  if (WantsCluster(arguments) || !place.role.empty()) return absl::OkStatus();
  if (settings.scheduler.empty()) {
    for (const char* flag :
         {"min_workers", "max_workers", "max_servers", "max_restarts", "transport"}) {
      if (arguments.Has(flag)) return Invalid(Spelled(flag), " needs a cluster; add --workers 1");
    }
    return absl::OkStatus();
  }
  for (const char* flag : {"replicas", "min_workers", "max_workers", "max_servers", "max_restarts",
                           "partitions", "metrics_port"}) {
    if (arguments.Has(flag))
      return Invalid("under a launcher, give ", Spelled(flag), " to the launcher");
  }
  return absl::OkStatus();
}

// Makes up a name for the folder if need be, and checks it as far as can be done before the job.
absl::StatusOr<loop::RunFolder> ReadRunFolder(const Arguments& arguments, Environment& settings) {
  const bool is_given = !settings.job_dir.empty();
  if (FLAGS_resume && !is_given) return Invalid("--resume needs the --job-dir of the run");
  if (!is_given) settings.job_dir = job_folder::NewName();
  const bool goes_on = WantsToFollow(arguments) && is_given && !FLAGS_overwrite;
  loop::RunFolder folder{.path = settings.job_dir,
                         .follows_leader = !is_given,
                         .overwrite = FLAGS_overwrite,
                         .resume = FLAGS_resume || settings.resume || goes_on};
  if (arguments.Has("init_from")) {
    KVTRAIN_ASSIGN(folder.init_from, LocateCheckpoints(FLAGS_init_from, settings.job_dir));
  }
  // Under a launcher this worker may be coming back to its own run. The leader checks again.
  if (!folder.overwrite && !folder.resume && settings.scheduler.empty())
    KVTRAIN_TRY(folder.CheckUsable({}));
  return folder;
}

// Makes a mistyped path an error before there is a job to fail.
absl::Status CheckDataExists(const DataOptions& data) {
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
  std::optional<FollowRequest> follow;
};

// Without --epochs, a resumed run ends as it was going to.
RunLength ChooseLength(const Arguments& arguments, const SavedRun* resumed, const Recipe& recipe,
                       const Data& data) {
  const auto asked = arguments.IfGiven<uint64_t>("epochs", FLAGS_epochs);
  if (resumed != nullptr && !asked) return resumed->record.length;
  return RunLength::Choose(asked, data.ValidationSource()->size() > 0, recipe.default_epochs,
                           recipe.schedule == Schedule::kCosine, recipe.patience);
}

// The data is read within the job, so that the others hear of the progress and do not time out.
absl::StatusOr<Data> ReadData(const Arguments& arguments, const StartingCheckpoint& start,
                              DataOptions options, KVStore& store) {
  options.inherited = start.InheritedPreprocessing();
  options.hold_out = start.resumed() != nullptr
                         ? start.resumed()->held_out
                         : !arguments.Has("epochs") && !arguments.Has("valid_fraction");
  // A launcher lets the other workers save only if every one of them catches the signal.
  if (store.restarted()) stop_signals::Catch();
  options.on_progress = [&store] {
    if (stop_signals::Caught() != 0) stop_signals::Raise();
    store.report_progress();
  };
  // The others do not wait for a worker that has come back, so that one reads by itself.
  const auto workers = static_cast<size_t>(store.worker_counts().starting);
  if (workers > 1 && !store.restarted()) {
    options.readers = {static_cast<size_t>(store.rank()), workers,
                       [&store, workers](const nlohmann::json& own) {
                         auto entries = loop::AllGatherJson(store, "kvtrain/first_pass", own);
                         if (entries.ok()) entries->resize(workers);
                         return entries;
                       }};
  }
  return LoadData(options);
}

absl::StatusOr<loop::LoopResult> TrainAsWorker(const Arguments& arguments, TrainRequest request,
                                               ComputeGroup& computes, KVStore& store) {
  TrainOptions& options = request.options;
  if (const std::optional<FollowRequest>& follow = request.follow) {
    options.publish_interval = follow->publish_interval;
    return FollowAsWorker(options, request.choices, follow->source, computes, store);
  }
  // The loop locks it too, but a second job should be refused before it reads its data.
  if (!options.folder.follows_leader) KVTRAIN_TRY(job_folder::Lock(store, options.folder.path));
  KVTRAIN_ASSIGN(const StartingCheckpoint start, StartingCheckpoint::Find(options.folder));
  KVTRAIN_ASSIGN(const Data data, ReadData(arguments, start, request.data, store));
  start.KeepModel(request.choices);
  request.choices.workers = store.worker_counts().starting;
  if (const SavedRun* resumed = start.resumed())
    options.resumed_batch_size = resumed->record.position.batch_size;
  if (!arguments.Has("batch_size")) {
    // A run keeps its batches' size on another number of workers.
    options.batch_size = DefaultBatchSize(request.choices, data);
    if (const SavedRun* resumed = start.resumed();
        resumed != nullptr && request.choices.model == "dcn")
      options.batch_size = resumed->record.fixed.value("--batch-size", options.batch_size);
  }
  KVTRAIN_ASSIGN(options.recipe, ChooseRecipe(request.choices, data, options.batch_size));
  KVTRAIN_TRY(CheckHasTables(arguments, options.recipe));
  options.length = ChooseLength(arguments, start.resumed(), options.recipe, data);

  stop_signals::Catch();
  KVTRAIN_TRY(options.folder.AgreeOnPath(store, store.restarted()));
  return ModelTrainer(options, data, computes, store).Run();
}

absl::Status RunTrain(const Arguments& arguments) {
  KVTRAIN_ASSIGN(Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const StoreChoice choice, ReadStoreChoice(arguments));
  KVTRAIN_TRY(CheckJobFlags(arguments, settings));
  KVTRAIN_TRY(CheckRange("epochs", FLAGS_epochs, 1, 1'000'000));
  KVTRAIN_TRY(CheckRange("batch_size", FLAGS_batch_size, 1, 1 << 24));
  if (arguments.Has("threads")) KVTRAIN_TRY(CheckRange("threads", FLAGS_threads, 1, 1024));
  if (arguments.Has("checkpoint_every"))
    KVTRAIN_TRY(CheckRange("checkpoint_every", FLAGS_checkpoint_every, 1, INT64_MAX));
  TrainRequest request{
      .choices = ReadRecipeChoices(arguments),
      .options = {.batch_size = static_cast<size_t>(FLAGS_batch_size),
                  .seed = FLAGS_seed,
                  .checkpoint_every = static_cast<uint64_t>(FLAGS_checkpoint_every),
                  .staleness = choice.options.staleness,
                  .device = FLAGS_device,
                  .on_warning = PrintWarning}};
  TrainOptions& options = request.options;
  KVTRAIN_TRY(CheckChoices(request.choices));
  KVTRAIN_TRY(CheckRange("embedding_dim", FLAGS_embedding_dim, 1, kMaxFactorDim));
  KVTRAIN_ASSIGN(request.data, ReadDataOptions(arguments, WantsCluster(arguments)));
  KVTRAIN_ASSIGN(options.compression, ReadCompression(arguments));
  KVTRAIN_ASSIGN(options.tables, ReadTableOptions(arguments, options.compression));
  KVTRAIN_TRY(ReadLocalSteps(arguments, choice, options));
  KVTRAIN_ASSIGN(options.export_type, ReadExportType());
  KVTRAIN_ASSIGN(options.folder, ReadRunFolder(arguments, settings));
  KVTRAIN_ASSIGN(request.follow, ReadFollowRequest(arguments, request.data, settings));
  const std::optional<FollowRequest>& follow = request.follow;
  if (!follow) KVTRAIN_TRY(CheckDataExists(request.data));
  std::optional<spool::Writer> spool;
  if (follow && follow->writes_spool)
    spool.emplace(STDIN_FILENO, follow->source.data.train, PrintWarning);
  if (WantsCluster(arguments))
    return RelaunchAsCluster(follow ? ForWorkers(arguments, *follow) : arguments, settings);

  // Through shared memory there is no transfer to hide, and reading rows twice costs time.
  options.prefetches =
      !settings.scheduler.empty() && !(settings.same_host && settings.shares_memory);
  options.threads = arguments.IfGiven("threads", FLAGS_threads)
                        .value_or(CoresPerWorker(settings.local_workers.value_or(1)));
  KVTRAIN_ASSIGN(const std::unique_ptr<ComputeGroup> computes,
                 OpenComputeGroup(options.device, options.threads, FLAGS_force_nccl));
  loop::LoopResult result;
  absl::Status status = RunAsWorker(arguments, settings, choice, [&](KVStore& store) {
    KVTRAIN_ASSIGN(result, TrainAsWorker(arguments, request, *computes, store));
    return result.stopped ? absl::AbortedError(kStoppedBySignal) : absl::OkStatus();
  });
  spool.reset();
  if (result.stopped) stop_signals::Raise();
  return status;
}

}  // namespace

Command TrainCommand() {
  return {"train",
          "Trains a built-in model: in one process, on a local cluster, or as one worker.",
          "--train PATH [--valid PATH | --follow] [--workers N --servers M] [FLAGS]",
          WithLauncherFlags({"model",
                             "train",
                             "train_labels",
                             "valid",
                             "valid_labels",
                             "valid_fraction",
                             "valid_after",
                             "weight",
                             "group",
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
                             "overwrite",
                             "row_dtype",
                             "export_dtype",
                             "follow",
                             "publish_every",
                             "classes",
                             "local_steps",
                             "outer_lr",
                             "outer_momentum"}),
          Command::Positionals::kNone,
          RunTrain};
}

}  // namespace kvtrain

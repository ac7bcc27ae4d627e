#include <unistd.h>

#include <filesystem>

#include "absl/time/clock.h"
#include "kernels/open_compute.h"
#include "kvstore/base/status.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/launch/cores.h"
#include "tools/launch/run_as_worker.h"
#include "worker/report/job_folder.h"
#include "worker/reported_training.h"

DEFINE_string(model, "",
              "NAME: mlp (default for IDX), cnn, linear (default for LibSVM), or a file of layers");
DEFINE_string(train, "", "PATH: the training data: a file, a glob or a folder, plain or gzip");
DEFINE_string(train_labels, "", "PATH: its labels, for IDX (found by name beside MNIST's files)");
DEFINE_string(valid, "", "PATH: the validation data");
DEFINE_string(valid_labels, "", "PATH: its labels, for IDX");
DEFINE_double(valid_fraction, 0, "F: validate on this share of the training data instead");
DEFINE_string(format, "", "NAME: idx or libsvm (by default from the file's name)");
DEFINE_string(label_map, "", "FROM:TO,...: labels to replace, in all files");
DEFINE_string(optimizer, "", "NAME: sgd, adam, adamw, adagrad, rowadagrad, rmsprop or ftrl");
DEFINE_double(lr, 0, "RATE: the learning rate (by default one that suits the optimizer)");
DEFINE_double(momentum, 0, "M: for sgd (0.9) and rmsprop (0)");
DEFINE_double(weight_decay, 0, "D: for all optimizers but ftrl (0, and 0.01 for adamw)");
DEFINE_string(schedule, "", "NAME: cosine (the default for IDX) or constant");
DEFINE_int32(epochs, 10, "N: passes over the training data (10)");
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
          .weight_decay = arguments.IfGiven("weight_decay", FLAGS_weight_decay)};
}

DataOptions ReadDataOptions() {
  return {.train = FLAGS_train,
          .train_labels = FLAGS_train_labels,
          .valid = FLAGS_valid,
          .valid_labels = FLAGS_valid_labels,
          .valid_fraction = FLAGS_valid_fraction,
          .format = FLAGS_format,
          .label_map = FLAGS_label_map,
          .seed = FLAGS_seed};
}

absl::Status CheckPathFlags(const Arguments& arguments) {
  for (const char* flag : {"train", "train_labels", "valid", "valid_labels"}) {
    const std::vector<std::string> paths = arguments.All(flag);
    if (paths.size() > 1) {
      return Invalid(Spelled(flag), " is given twice; for several files use a glob or a folder");
    }
    std::error_code ignored;
    if (!paths.empty() && WantsCluster(arguments) && std::filesystem::is_other(paths[0], ignored)) {
      return Invalid(paths[0], ": every worker reads the data, so it cannot be a pipe or a device");
    }
  }
  return absl::OkStatus();
}

std::string NewJobFolder() {
  return absl::StrCat("runs/",
                      absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone()), "-",
                      getpid());
}

absl::Status TrainAndReport(const std::string& folder, const TrainOptions& options,
                            const RunFacts& facts, const Data& data, ComputeGroup& computes,
                            KVStore& store) {
  if (store.rank() != 0) {
    TrainObserver silent;
    return Train(options, data, computes, store, silent).status();
  }
  if (data.train.is_sparse() && options.compression.type != Compression::Type::kNone) {
    PrintWarning("compression applies to dense keys, so the model's table rows travel whole");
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
  KVTRAIN_TRY(CheckPathFlags(arguments));
  KVTRAIN_TRY(CheckDataOptions(ReadDataOptions()));
  TrainOptions options{.epochs = static_cast<size_t>(FLAGS_epochs),
                       .batch_size = static_cast<size_t>(FLAGS_batch_size),
                       .seed = FLAGS_seed};
  KVTRAIN_ASSIGN(options.compression, ReadCompression(arguments));

  if (settings.job_dir.empty()) settings.job_dir = NewJobFolder();
  if (!FLAGS_overwrite) KVTRAIN_TRY(job_folder::CheckUnused(settings.job_dir));
  if (WantsCluster(arguments)) return RelaunchAsCluster(arguments, settings);

  // All input is read before the job is joined, so that bad input is never a failed job.
  const RunFacts facts{FLAGS_compression, FLAGS_device,
                       arguments.IfGiven("threads", FLAGS_threads)
                           .value_or(CoresPerWorker(settings.local_workers.value_or(1)))};
  KVTRAIN_ASSIGN(const std::unique_ptr<ComputeGroup> computes,
                 OpenComputeGroup(facts.device, facts.threads, FLAGS_force_nccl));
  KVTRAIN_ASSIGN(const Data data, LoadData(ReadDataOptions()));
  KVTRAIN_ASSIGN(options.recipe, ChooseRecipe(choices, data, options.batch_size));
  return RunAsWorker(arguments, settings, choice, [&](KVStore& store) {
    return TrainAndReport(settings.job_dir, options, facts, data, *computes, store);
  });
}

}  // namespace

Command TrainCommand() {
  return {"train",
          "Trains a built-in model: in one process, on a local cluster, or as one worker.",
          "--train PATH [--valid PATH] [--workers N --servers M] [FLAGS]",
          {"model",       "train",     "train_labels", "valid",   "valid_labels", "valid_fraction",
           "format",      "label_map", "workers",      "servers", "mode",         "staleness",
           "compression", "threshold", "optimizer",    "lr",      "momentum",     "weight_decay",
           "schedule",    "epochs",    "batch_size",   "seed",    "device",       "force_nccl",
           "threads",     "job_dir",   "overwrite",    "timeout", "transport",    "partitions"},
          Command::Words::kNone,
          RunTrain};
}

}  // namespace kvtrain

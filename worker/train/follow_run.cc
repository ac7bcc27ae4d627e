#include "worker/train/follow_run.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/log_file.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/manifest.h"
#include "worker/data/follow/first_files.h"
#include "worker/loop/gather_json.h"
#include "worker/report/run_results.h"
#include "worker/train/starting_checkpoint.h"
#include "worker/train/stop_signals.h"
#include "worker/train/stream_trainer.h"

namespace kvtrain {
namespace {

// Rank 0's entry has the "rules", once it has found them.
constexpr const char* kFirstFilesTag = "kvtrain/first_files";
constexpr uint64_t kDefaultFollowedRows = 20'000'000;
// A new optimizer's first steps are long, and would spoil a trained model just as it is published.
constexpr uint64_t kWarmupSteps = 1000;

// Passes on the warnings about data, and keeps them in the job folder.
class DataLog {
 public:
  DataLog(const std::filesystem::path& job_dir, WarningHandler on_warning)
      : path_(job_dir / job_folder::kLogs / "data.log"), on_warning_(std::move(on_warning)) {}

  // A run reads its first files twice, and the same warning is given only for the first time.
  void EndFirstFiles() { has_started_ = true; }

  void Warn(const std::string& warning) {
    if (!has_started_) early_.insert(warning);
    if (has_started_ && early_.erase(warning) > 0) return;
    on_warning_(warning);
    if (!file_)
      file_ = blob::LogFile::Open(path_, blob::LogFile::Overflow::kNumbered).value_or(nullptr);
    if (!file_) return;
    const std::string now =
        absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone());
    file_->Write(absl::StrCat(now, " ", warning, "\n")).IgnoreError();
  }

 private:
  const std::filesystem::path path_;
  const WarningHandler on_warning_;
  std::unique_ptr<blob::LogFile> file_;
  bool has_started_ = false;
  std::set<std::string> early_;
};

// A launcher answers this code by starting the job again.
absl::Status LostWhileWaiting() {
  return absl::UnavailableError("a worker was lost while the run waited for its first files");
}

absl::StatusOr<std::optional<ModelDescription>> RulesIn(const loop::JsonEntries& entries) {
  if (!entries.front().contains("rules")) return std::nullopt;
  return ModelDescription::FromMetadata(entries.front()["rules"]);
}

// Rank 0 reads the first files, and gets their `notes`.
absl::StatusOr<ModelDescription> AwaitFirstFiles(const FollowedSource& source, KVStore& store,
                                                 std::vector<std::string>& notes) {
  std::optional<FirstFiles> first_files;
  if (store.rank() == 0) {
    KVTRAIN_ASSIGN(Arrivals arrivals, Arrivals::Open(source));
    first_files.emplace(source, std::move(arrivals));
  }
  for (bool has_waited = false;;) {
    nlohmann::json own = nlohmann::json::object();
    if (first_files) {
      KVTRAIN_ASSIGN(std::optional<Data> data, first_files->Poll(loop::kDefaultSyncInterval));
      if (data) {
        own["rules"] = ModelDescription::Of("", *data).ToMetadata();
        notes = std::move(data->notes);
      } else if (!source.is_spooled && !std::exchange(has_waited, true)) {
        absl::PrintF("waiting for files in %s\n", source.data.train);
        std::fflush(stdout);
      }
    }
    KVTRAIN_ASSIGN(const loop::JsonEntries entries,
                   loop::AllGatherJson(store, kFirstFilesTag, own));
    if (entries.front().is_null()) return LostWhileWaiting();
    KVTRAIN_ASSIGN(std::optional<ModelDescription> rules, RulesIn(entries));
    if (rules) return *std::move(rules);
  }
}

// For a worker that is late or restarted, before the run has a checkpoint.
absl::StatusOr<ModelDescription> AwaitOthersRules(KVStore& store) {
  for (;; std::this_thread::sleep_for(loop::kDefaultSyncInterval)) {
    KVTRAIN_ASSIGN(const loop::JsonEntries entries, loop::LastGatherJson(store, kFirstFilesTag));
    KVTRAIN_ASSIGN(std::optional<ModelDescription> rules, RulesIn(entries));
    if (rules) return *std::move(rules);
    if (store.rank() == 0) return LostWhileWaiting();
    if (stop_signals::Caught() != 0) stop_signals::Raise();
  }
}

// It has the rules by which examples are read, and none of them.
absl::StatusOr<Data> FindRules(const FollowedSource& source, const StartingCheckpoint& start,
                               KVStore& store) {
  Data data;
  ModelDescription rules;
  if (start.run) {
    rules = start.run->description;
  } else {
    KVTRAIN_ASSIGN(rules, store.restarted() ? AwaitOthersRules(store)
                                            : AwaitFirstFiles(source, store, data.notes));
  }
  if (rules.image)
    return Invalid("the checkpoint is of a model for images, which cannot be followed");
  data.classes = rules.classes;
  data.target = rules.target;
  data.inherits = true;
  data.rules = rules.rules;
  data.feature_scales = rules.feature_scales;
  data.schema = rules.schema;
  if (rules.schema) data.train = rules.schema->EmptyDataset();
  return data;
}

// Without a flag, a resumed run keeps its limits, and one that starts from a large table has room
// for all of it.
absl::Status LimitTables(const StartingCheckpoint& start, TrainOptions& options) {
  TableOptions& tables = options.tables;
  if (tables.max_rows || tables.ttl_steps) return absl::OkStatus();
  if (const SavedRun* resumed = start.resumed()) {
    const nlohmann::json& saved = resumed->record.adjustable;
    if (const uint64_t rows = saved.value("--max-rows", uint64_t{0})) tables.max_rows = rows;
    if (const uint64_t steps = saved.value("--ttl-steps", uint64_t{0})) tables.ttl_steps = steps;
    return absl::OkStatus();
  }
  uint64_t rows = kDefaultFollowedRows;
  if (!options.folder.init_from.empty()) {
    for (const std::filesystem::path& path : ListCheckpoints(options.folder.init_from)) {
      const absl::StatusOr<checkpoint::Manifest> manifest = checkpoint::Manifest::Read(path);
      if (absl::IsDataLoss(manifest.status())) continue;
      KVTRAIN_TRY(manifest.status());
      for (const auto& [name, key] : manifest->keys) rows = std::max(rows, 2 * key.rows);
      break;
    }
  }
  tables.max_rows = rows;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<loop::LoopResult> FollowAsWorker(TrainOptions options, RecipeChoices choices,
                                                FollowedSource source, ComputeGroup& computes,
                                                KVStore& store) {
  // A launcher lets the other workers save only if every one of them catches the signal.
  if (store.restarted()) stop_signals::Catch();
  loop::RunFolder& folder = options.folder;
  KVTRAIN_TRY(folder.AgreeOnPath(store, store.restarted()));
  KVTRAIN_TRY(job_folder::Lock(store, folder.path));
  KVTRAIN_ASSIGN(const StartingCheckpoint start, StartingCheckpoint::Find(folder));
  // The loop checks again, but this run may first wait for hours.
  if (!start.resumes && !store.restarted()) KVTRAIN_TRY(folder.CheckUsable({}));
  if (source.is_spooled && folder.overwrite && !start.resumes && store.rank() == 0) {
    KVTRAIN_ASSIGN(const spool::Reader spool, spool::Reader::Open(source.data.train));
    KVTRAIN_TRY(spool.RemoveEarlierSessions());
  }

  DataLog log(folder.path, options.on_warning);
  source.job_dir = folder.path;
  source.on_warning = [&log](const std::string& warning) { log.Warn(warning); };
  source.data.on_progress = [&store] { store.report_progress(); };
  KVTRAIN_ASSIGN(Data data, FindRules(source, start, store));
  log.EndFirstFiles();
  KVTRAIN_ASSIGN(const ExampleFormat format,
                 ExampleFormat::Create(source, ModelDescription::Of("", data).ToPreprocessing()));

  start.KeepModel(choices);
  // dcn's statistics weigh old examples as much as new ones, which suits no stream that drifts.
  if (choices.model.empty() && data.schema) choices.model = "deepfm";
  choices.schedule = "constant";
  // Adagrad's steps shrink for ever, so that an old run would hardly follow a change.
  if (choices.optimizer.empty()) choices.optimizer = "rmsprop";
  KVTRAIN_ASSIGN(options.recipe, ChooseRecipe(choices, data, options.batch_size));
  KVTRAIN_TRY(LimitTables(start, options));
  if (!folder.init_from.empty()) options.warmup_steps = kWarmupSteps;
  options.length = RunLength::Endless();
  stop_signals::Catch();
  return StreamTrainer(options, source, format, data, computes, store).Follow();
}

}  // namespace kvtrain

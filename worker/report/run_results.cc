#include "worker/report/run_results.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/read_start.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/kvstore.h"
#include "worker/report/event_file.h"

namespace kvtrain::job_folder {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxInspectedBytes = 64 << 20;

bool HasFigures(const std::string& text) {
  return nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false)
      .contains("samples_per_second");
}

// A crash may have torn any line, or the file may have none yet.
bool IsOwnMetrics(const fs::path& path) {
  constexpr std::string_view kLineStart = "{\"epoch\":";
  std::ifstream file(path);
  bool has_figures = false;
  for (std::string line; std::getline(file, line);) {
    if (HasFigures(line)) {
      has_figures = true;
    } else if (nlohmann::json::accept(line) ||
               (!has_figures && !(file.eof() && line.starts_with(kLineStart)))) {
      return false;
    }
  }
  return file.eof();
}

// Only the header is read, so a truncated model counts too.
bool IsOwnModel(const fs::path& path) {
  const std::string length = ReadStart(path, sizeof(uint64_t));
  if (length.size() < sizeof(uint64_t)) return false;
  const size_t header = std::min<uint64_t>(LoadAt<uint64_t>(length.data()), kMaxInspectedBytes);
  return absl::StrContains(ReadStart(path, length.size() + header),
                           absl::StrCat("\"", kModelFormatKey, "\":"));
}

bool HasResultsName(const fs::path& path) {
  const std::string name = path.filename();
  return name == kSummary || name == kMetrics || name == kModel || EventFile::IsNamed(name);
}

// Other tools use the same names, so only the content can tell. kvtrain makes no links.
bool IsOwnResult(const fs::path& path) {
  std::error_code ignored;
  if (!HasResultsName(path) || !fs::is_regular_file(fs::symlink_status(path, ignored)))
    return false;
  if (path.filename() == kSummary) return HasFigures(ReadStart(path, kMaxInspectedBytes));
  if (path.filename() == kMetrics) return IsOwnMetrics(path);
  return path.filename() != kModel || IsOwnModel(path);
}

std::vector<fs::path> FindResults(const fs::path& folder) {
  std::vector<fs::path> results;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (IsOwnResult(entry.path())) results.push_back(entry.path());
  }
  return results;
}

absl::Status Remove(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) return Invalid("cannot remove ", path.string(), ": ", error.message());
  return absl::OkStatus();
}

}  // namespace

// The job's leader may be replacing its files meanwhile, so a file counts as foreign only if it
// looks so twice.
absl::Status CheckNoForeignFiles(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> paths = {folder / kCheckpoints / checkpoint::kBestFile};
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (HasResultsName(entry.path())) paths.push_back(entry.path());
  }
  for (const fs::path& path : paths) {
    const auto is_foreign = [&] {
      return !(HasResultsName(path) ? IsOwnResult(path)
                                    : checkpoint::HasBestMark(path.parent_path())) &&
             fs::exists(fs::symlink_status(path, error));
    };
    for (int look = 1; is_foreign(); ++look) {
      if (look < 2) continue;
      return Invalid(path.string(), " was not written by kvtrain, and this run would replace it; ",
                     "move it, or choose another folder");
    }
  }
  return absl::OkStatus();
}

absl::Status Lock(KVStore& store, const fs::path& folder) {
  absl::Status status = store.lock_folder(folder);
  if (status.ok() && !store.restarted()) status = CheckNoForeignFiles(folder);
  if (status.ok()) status = store.lock_folder(folder / kCheckpoints);
  if (!status.ok()) Unlock(store, folder);
  return status;
}

void Unlock(KVStore& store, const fs::path& folder) {
  store.unlock_folder(folder / kCheckpoints);
  store.unlock_folder(folder);
}

bool HoldsRun(const fs::path& folder) {
  // A run that ended before its first epoch has left nothing to keep.
  const auto is_blank = [](const fs::path& path) {
    std::error_code ignored;
    return EventFile::IsNamed(path) || fs::is_empty(path, ignored);
  };
  return !ListCheckpoints(folder / kCheckpoints).empty() ||
         !std::ranges::all_of(FindResults(folder), is_blank);
}

absl::Status RemoveResults(const fs::path& folder) {
  KVTRAIN_TRY(CheckNoForeignFiles(folder));
  KVTRAIN_TRY(checkpoint::MarkBest(folder / kCheckpoints, 0));
  KVTRAIN_TRY(checkpoint::Prune(folder / kCheckpoints, 0));
  for (const fs::path& path : FindResults(folder)) KVTRAIN_TRY(Remove(path));
  return absl::OkStatus();
}

absl::Status SetAsideResults(const fs::path& folder) {
  std::error_code error;
  fs::path aside;
  for (int number = 1; aside.empty() || fs::exists(aside, error); ++number) {
    aside = folder / kLogs / absl::StrCat("attempt-", number);
  }
  for (const fs::path& path : FindResults(folder)) {
    fs::create_directories(aside, error);
    fs::rename(path, aside / path.filename(), error);
    if (error) return Invalid("cannot move ", path.string(), ": ", error.message());
  }
  return absl::OkStatus();
}

absl::Status MarkIncomplete(const fs::path& folder) {
  return IsOwnResult(folder / kSummary) ? Remove(folder / kSummary) : absl::OkStatus();
}

}  // namespace kvtrain::job_folder

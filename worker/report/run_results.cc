#include "worker/report/run_results.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <sstream>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/kvstore.h"
#include "worker/report/event_file.h"
#include "worker/report/html_report.h"

namespace kvtrain::job_folder {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxInspectedBytes = 64 << 20;

bool HasFigures(const std::string& text) {
  return nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false)
      .contains("samples_per_second");
}

// A crash may have torn any line, or the file may have none yet.
bool IsOwnMetrics(const std::string& text) {
  constexpr std::string_view kLineStart = "{\"epoch\":";
  std::istringstream file(text);
  bool has_figures = false;
  for (std::string line; std::getline(file, line);) {
    if (HasFigures(line)) {
      has_figures = true;
    } else if (nlohmann::json::accept(line) ||
               (!has_figures && !(file.eof() && line.starts_with(kLineStart)))) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<std::string> FirstBytes(const blob::Reader& file, uint64_t count) {
  std::string bytes(std::min(count, file.size()), 0);
  KVTRAIN_TRY(file.ReadAt(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

// Only the header is read, so a truncated model counts too.
absl::StatusOr<bool> IsOwnModel(const blob::Reader& file) {
  KVTRAIN_ASSIGN(const std::string length, FirstBytes(file, sizeof(uint64_t)));
  if (length.size() < sizeof(uint64_t)) return false;
  const size_t header = std::min<uint64_t>(LoadAt<uint64_t>(length.data()), kMaxInspectedBytes);
  KVTRAIN_ASSIGN(const std::string text, FirstBytes(file, length.size() + header));
  return absl::StrContains(text, absl::StrCat("\"", kModelFormatKey, "\":"));
}

bool HasResultsName(const fs::path& path) {
  const std::string name = path.filename();
  return name == kSummary || name == kMetrics || name == kModel || name == kReport ||
         EventFile::IsNamed(name);
}

absl::StatusOr<bool> HasOwnContent(const fs::path& path) {
  if (EventFile::IsNamed(path)) return true;
  KVTRAIN_ASSIGN(const auto file, blob::OpenReader(path));
  if (path.filename() == kModel) return IsOwnModel(*file);
  KVTRAIN_ASSIGN(const std::string text, FirstBytes(*file, kMaxInspectedBytes));
  if (path.filename() == kReport) return text.starts_with(kReportOpening);
  return path.filename() == kSummary ? HasFigures(text) : IsOwnMetrics(text);
}

// Other tools use the same names, so only the content can tell. kvtrain makes no links, and can
// read its own local files. An object that cannot be read may be anyone's, which is an error.
absl::StatusOr<bool> IsOwnResult(const fs::path& path) {
  if (!HasResultsName(path)) return false;
  if (std::error_code ignored; !blob::IsRemote(path)) {
    return fs::is_regular_file(fs::symlink_status(path, ignored)) &&
           HasOwnContent(path).value_or(false);
  }
  absl::StatusOr<bool> own = HasOwnContent(path);
  if (absl::IsNotFound(own.status())) return false;
  return own;
}

// A local folder that cannot be listed is reported by whatever writes there.
absl::StatusOr<std::vector<blob::Entry>> EntriesOrNone(const fs::path& folder) {
  absl::StatusOr<std::vector<blob::Entry>> entries = blob::List(folder);
  if (entries.ok() || (blob::IsRemote(folder) && !absl::IsNotFound(entries.status())))
    return entries;
  return std::vector<blob::Entry>();
}

absl::StatusOr<std::vector<blob::Entry>> FindResults(const fs::path& folder) {
  KVTRAIN_ASSIGN(const std::vector<blob::Entry> entries, EntriesOrNone(folder));
  std::vector<blob::Entry> results;
  for (const blob::Entry& entry : entries) {
    KVTRAIN_ASSIGN(const bool own, IsOwnResult(folder / entry.name));
    if (own) results.push_back(entry);
  }
  return results;
}

absl::StatusOr<bool> IsForeign(const fs::path& path) {
  KVTRAIN_ASSIGN(const bool own, HasResultsName(path)
                                     ? IsOwnResult(path)
                                     : checkpoint::HasBestMark(path.parent_path()));
  if (own) return false;
  if (blob::IsRemote(path)) return blob::Exists(path);
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

absl::Status RemoveResult(const fs::path& path) {
  const absl::Status removed = blob::Remove(path);
  return removed.ok() || blob::IsRemote(path) ? removed : Invalid(removed.message());
}

absl::Status RemoveIfOwn(const fs::path& path) {
  KVTRAIN_ASSIGN(const bool own, IsOwnResult(path));
  return own ? RemoveResult(path) : absl::OkStatus();
}

absl::Status MoveResult(const fs::path& from, const fs::path& to) {
  if (std::error_code error; !blob::IsRemote(from)) {
    fs::create_directories(to.parent_path(), error);
    fs::rename(from, to, error);
    return error ? Invalid("cannot move ", from.string(), ": ", error.message()) : absl::OkStatus();
  }
  constexpr uint64_t kCopiedAtOnce = 16 << 20;
  KVTRAIN_ASSIGN(const auto reader, blob::OpenReader(from));
  KVTRAIN_ASSIGN(const auto writer, blob::OpenWriter(to, reader->size()));
  std::string piece;
  for (uint64_t offset = 0; offset < reader->size(); offset += piece.size()) {
    piece.resize(std::min(kCopiedAtOnce, reader->size() - offset));
    KVTRAIN_TRY(reader->ReadAt(offset, std::as_writable_bytes(std::span(piece))));
    KVTRAIN_TRY(writer->Append(piece));
  }
  KVTRAIN_TRY(writer->Commit());
  return blob::Remove(from);
}

}  // namespace

// The job's leader may be replacing its files meanwhile, so a file counts as foreign only if it
// looks so twice.
absl::Status CheckNoForeignFiles(const fs::path& folder) {
  std::vector<fs::path> paths = {folder / kCheckpoints / checkpoint::kBestFile};
  KVTRAIN_ASSIGN(const std::vector<blob::Entry> entries, EntriesOrNone(folder));
  for (const blob::Entry& entry : entries) {
    // A run can do without its report.
    if (HasResultsName(entry.name) && entry.name != kReport) paths.push_back(folder / entry.name);
  }
  for (const fs::path& path : paths) {
    if (!IsForeign(path).value_or(true)) continue;
    KVTRAIN_ASSIGN(const bool is_foreign, IsForeign(path));
    if (!is_foreign) continue;
    return Invalid(path.string(), " was not written by kvtrain, and this run would replace it; ",
                   "move it, or choose another folder");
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
  const auto is_blank = [](const blob::Entry& result) {
    return EventFile::IsNamed(result.name) || result.bytes == 0;
  };
  const absl::StatusOr<std::vector<blob::Entry>> results = FindResults(folder);
  const auto saved = checkpoint::Find(folder / kCheckpoints);
  return !results.ok() || (saved.ok() ? !saved->empty() : blob::IsRemote(folder)) ||
         !std::ranges::all_of(*results, is_blank);
}

absl::Status RemoveResults(const fs::path& folder) {
  KVTRAIN_TRY(CheckNoForeignFiles(folder));
  KVTRAIN_TRY(checkpoint::MarkBest(folder / kCheckpoints, 0));
  KVTRAIN_TRY(checkpoint::Prune(folder / kCheckpoints, 0));
  KVTRAIN_ASSIGN(const std::vector<blob::Entry> results, FindResults(folder));
  for (const blob::Entry& result : results) KVTRAIN_TRY(RemoveResult(folder / result.name));
  return absl::OkStatus();
}

absl::Status SetAsideResults(const fs::path& folder) {
  KVTRAIN_ASSIGN(const std::vector<blob::Entry> results, FindResults(folder));
  if (results.empty()) return absl::OkStatus();
  fs::path aside;
  bool taken = true;
  for (int number = 1; taken; ++number) {
    aside = folder / kLogs / absl::StrCat("attempt-", number);
    KVTRAIN_ASSIGN(taken, blob::Exists(aside));
  }
  for (const blob::Entry& result : results) {
    KVTRAIN_TRY(MoveResult(folder / result.name, aside / result.name));
  }
  return absl::OkStatus();
}

absl::Status WriteReport(const fs::path& folder, const std::string& page) {
  KVTRAIN_ASSIGN(const bool is_foreign, IsForeign(folder / kReport));
  if (is_foreign)
    return Invalid((folder / kReport).string(), " was not written by kvtrain, and is kept");
  return blob::Write(folder / kReport, page);
}

absl::Status MarkIncomplete(const fs::path& folder) {
  KVTRAIN_TRY(RemoveIfOwn(folder / kSummary));
  return RemoveIfOwn(folder / kReport);
}

absl::Status RemoveModel(const fs::path& folder) { return RemoveIfOwn(folder / kModel); }

}  // namespace kvtrain::job_folder

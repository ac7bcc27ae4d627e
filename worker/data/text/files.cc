#include "worker/data/text/files.h"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/revalidate.h"

namespace kvtrain {

namespace fs = std::filesystem;

namespace {

// Such as .DS_Store, and the _SUCCESS that Spark leaves.
bool IsNoDataFile(const std::string& name) {
  return name.starts_with('.') || name.starts_with('_');
}

// Adds the paths below `folder` that match the parts of a glob.
absl::Status MatchObjects(const fs::path& folder, std::span<const std::string> parts,
                          std::vector<std::string>& matches) {
  const bool is_last = parts.size() == 1;
  if (!is_last && parts[0].find_first_of("*?[\\") == std::string::npos) {
    return MatchObjects(folder / parts[0], parts.subspan(1), matches);
  }
  const absl::StatusOr<std::vector<blob::Entry>> entries = blob::List(folder);
  if (!entries.ok())
    return absl::IsNotFound(entries.status()) ? absl::OkStatus() : entries.status();
  for (const blob::Entry& entry : *entries) {
    if (fnmatch(parts[0].c_str(), entry.name.c_str(), FNM_PERIOD) != 0) continue;
    if (is_last) {
      matches.push_back(folder / entry.name);
    } else if (entry.is_folder) {
      KVTRAIN_TRY(MatchObjects(folder / entry.name, parts.subspan(1), matches));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ListObjects(const std::string& url) {
  std::vector<std::string> files;
  const absl::StatusOr<blob::Entry> found = blob::Stat(url);
  if (absl::IsNotFound(found.status())) {
    // They are "s3:", the bucket, and the parts of the key.
    const std::vector<std::string> parts = absl::StrSplit(url, '/', absl::SkipEmpty());
    if (parts.size() > 2) {
      KVTRAIN_TRY(MatchObjects("s3://" + parts[1], std::span(parts).subspan(2), files));
    }
    if (files.empty()) return Invalid(url, ": there is no such object or bucket");
    return files;
  }
  KVTRAIN_TRY(found.status());
  return std::vector{url};
}

absl::StatusOr<std::vector<std::string>> ListLocal(const std::string& pattern) {
  blob::Revalidate(pattern);
  std::error_code error;
  if (fs::exists(pattern, error)) return std::vector{pattern};
  glob_t matches{};
  const absl::Cleanup release = [&] { globfree(&matches); };
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches) != 0)
    return Invalid(pattern, ": ", error ? error.message() : "there is no such file");
  return std::vector<std::string>(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
}

// Adds the files of a folder, and of the folders of its partitions, such as "year=2024".
absl::Status AddFolder(const fs::path& folder, std::vector<std::string>& files) {
  const absl::StatusOr<std::vector<blob::Entry>> entries = blob::List(folder);
  if (!entries.ok())
    return blob::IsRemote(folder) ? entries.status() : Invalid(entries.status().message());
  for (const blob::Entry& entry : *entries) {
    if (IsNoDataFile(entry.name)) continue;
    if (!entry.is_folder) {
      files.push_back(folder / entry.name);
    } else if (absl::StrContains(entry.name, '=')) {
      KVTRAIN_TRY(AddFolder(folder / entry.name, files));
    } else {
      return Invalid(folder.string(), " has the folder ", Quoted(entry.name),
                     "; name the files with a glob, such as ", (folder / "*/*.csv").string());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListFiles(const std::string& pattern) {
  KVTRAIN_ASSIGN(const std::vector<std::string> matches, blob::IsRemote(pattern)
                                                             ? ListObjects(blob::Absolute(pattern))
                                                             : ListLocal(pattern));
  std::vector<std::string> files;
  for (const std::string& match : matches) {
    // Asking the store about each object that a glob matches would take long.
    const bool may_be_folder =
        matches.size() == 1 || absl::StrContains(fs::path(match).filename().string(), '=');
    if (may_be_folder && blob::Stat(match).value_or(blob::Entry()).is_folder) {
      KVTRAIN_TRY(AddFolder(match, files));
    } else {
      files.push_back(match);
    }
  }
  if (files.empty()) return Invalid(pattern, ": the folder has no files");
  std::sort(files.begin(), files.end());
  return files;
}

absl::StatusOr<std::optional<uint64_t>> SizeOfFiles(const std::string& pattern) {
  uint64_t bytes = 0;
  if (pattern.empty()) return bytes;
  KVTRAIN_ASSIGN(const std::vector<std::string> paths, ListFiles(pattern));
  for (const std::string& path : paths) {
    if (std::error_code ignored; fs::is_other(path, ignored)) return std::nullopt;
    bytes += blob::Stat(path).value_or(blob::Entry()).bytes;
  }
  return bytes;
}

std::string LabelFileOf(const std::string& images) {
  const fs::path path(images);
  return path.parent_path() /
         absl::StrReplaceAll(path.filename().string(), {{"images", "labels"}, {"idx3", "idx1"}});
}

std::vector<std::string> WithoutLabelFiles(std::vector<std::string> files) {
  for (const std::string& images : std::vector(files)) {
    if (LabelFileOf(images) != images) std::erase(files, LabelFileOf(images));
  }
  return files;
}

}  // namespace kvtrain

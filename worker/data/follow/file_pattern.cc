#include "worker/data/follow/file_pattern.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {

// The starts are those of rsync, Spark, Office and Emacs. The ends are those of editors, browsers,
// Hadoop, Flink, WinSCP and kvtrain itself.
bool IsTemporaryName(std::string_view name) {
  constexpr std::array kEnds = {"~",           ".tmp",        ".temp",       ".swp",
                                ".lock",       ".part",       ".partial",    ".download",
                                ".crdownload", ".opdownload", "._COPYING_",  ".crc",
                                ".inprogress", ".filepart",   ".incomplete", ".kvtrain-partial"};
  return name.find_first_of("._~#") == 0 || name == "lost+found" ||
         std::ranges::any_of(kEnds, [&](const char* end) {
           return absl::EndsWithIgnoreCase({name.data(), name.size()}, end);
         });
}

absl::StatusOr<FilePattern> FilePattern::Parse(const std::string& pattern,
                                               const std::filesystem::path& job_dir) {
  const auto has_wildcard = [](const std::filesystem::path& path) {
    return path.native().find_first_of("*?[") != std::string::npos;
  };
  const bool remote = blob::IsRemote(pattern);
  FilePattern parsed;
  parsed.job_dir_ = job_dir;
  std::filesystem::path& root = parsed.root_;
  for (root = remote ? blob::Absolute(pattern).native() : pattern;; root = root.parent_path()) {
    if (root.empty()) root = ".";
    const absl::StatusOr<blob::Entry> found = blob::Stat(root);
    if (found.ok() && found->is_folder) break;
    if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
    if (!found.ok() && !has_wildcard(root)) {
      // A prefix exists only once it has an object.
      if (remote) break;
      return Invalid(root.string(), ": there is no such folder to follow");
    }
    if (std::error_code ignored; !remote && std::filesystem::is_other(root, ignored))
      return Invalid(pattern, " is a pipe or a device; follow it with --train - < ", pattern);
    if (root.has_filename()) parsed.globs_.insert(parsed.globs_.begin(), root.filename());
  }
  if (parsed.globs_.empty() && parsed.IsJobFolder(root))
    return Invalid("--train and --job-dir are the same folder");
  return parsed;
}

bool FilePattern::Matches(const std::filesystem::path& relative, bool is_folder) const {
  const std::string name = relative.filename();
  const auto depth = static_cast<size_t>(std::distance(relative.begin(), relative.end()));
  if (is_folder ? IsJobFolder(root_ / relative) : depth < globs_.size()) return false;
  if (depth > globs_.size()) return !IsTemporaryName(name);
  const std::string& glob = globs_[depth - 1];
  return name == glob || (!IsTemporaryName(name) && fnmatch(glob.c_str(), name.c_str(), 0) == 0);
}

bool FilePattern::IsJobFolder(const std::filesystem::path& folder) const {
  std::error_code ignored;
  return blob::IsRemote(folder) || blob::IsRemote(job_dir_)
             ? blob::Absolute(folder) == blob::Absolute(job_dir_)
             : std::filesystem::equivalent(folder, job_dir_, ignored);
}

}  // namespace kvtrain

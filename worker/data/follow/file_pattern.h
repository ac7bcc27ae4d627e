#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

// Whether programs give this name to a file that is unfinished or holds no data.
bool IsTemporaryName(std::string_view name);

// Which files a followed run reads: all below a folder, those of a glob, or one file.
class FilePattern {
 public:
  // A local folder must exist. Nothing in `job_dir` matches, unless the pattern lies within it.
  static absl::StatusOr<FilePattern> Parse(const std::string& pattern,
                                           const std::filesystem::path& job_dir);

  // The deepest folder that holds all matches.
  const std::filesystem::path& root() const { return root_; }

  // `relative` is below the root, in a folder that matches. A folder matches if a file in it could.
  bool Matches(const std::filesystem::path& relative, bool is_folder) const;

 private:
  bool IsJobFolder(const std::filesystem::path& folder) const;

  std::filesystem::path root_;
  // What the names at each depth below the root must match.
  std::vector<std::string> globs_;
  std::filesystem::path job_dir_;
};

}  // namespace kvtrain

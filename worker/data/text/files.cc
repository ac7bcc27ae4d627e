#include "worker/data/text/files.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"

namespace kvtrain {

namespace fs = std::filesystem;

absl::StatusOr<std::vector<std::string>> ListFiles(const std::string& pattern) {
  std::error_code error;
  std::vector<std::string> files;
  if (fs::is_directory(pattern, error)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(pattern, error)) {
      // Skips files such as .DS_Store, and the _SUCCESS that Spark leaves.
      const char first = entry.path().filename().string()[0];
      if (first != '.' && first != '_') files.push_back(entry.path());
    }
    if (error) return Invalid(pattern, ": ", error.message());
    if (files.empty()) return Invalid(pattern, ": the folder has no files");
  } else if (fs::exists(pattern, error)) {
    files.push_back(pattern);
  } else {
    glob_t matches{};
    const absl::Cleanup release = [&] { globfree(&matches); };
    if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &matches) != 0) {
      return Invalid(pattern, ": ", error ? error.message() : "there is no such file");
    }
    files.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  std::sort(files.begin(), files.end());
  return files;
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

#include "worker/data/load.h"

#include <glob.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"
#include "worker/data/dealer.h"
#include "worker/data/idx.h"
#include "worker/data/libsvm.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

// In order of name, so that every worker sees the examples in the same order.
absl::StatusOr<std::vector<std::string>> ListFiles(const std::string& pattern) {
  std::error_code error;
  std::vector<std::string> files;
  if (fs::is_directory(pattern, error)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(pattern, error)) {
      // Such as .DS_Store, and the _SUCCESS that Spark leaves.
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

absl::StatusOr<std::string> FormatOf(const std::string& path, const std::string& given) {
  if (!given.empty()) return given;
  const std::string name = absl::AsciiStrToLower(fs::path(path).filename().string());
  if (absl::StrContains(name, "svm")) return "libsvm";
  if (absl::StrContains(name, "idx") || absl::StrContains(name, "ubyte")) return "idx";
  return Invalid(path, ": its name does not say which format it has; pass --format idx or libsvm");
}

// MNIST and its like name the labels of "train-images-idx3-ubyte" "train-labels-idx1-ubyte".
std::string LabelsBeside(const std::string& images) {
  const fs::path path(images);
  return path.parent_path() /
         absl::StrReplaceAll(path.filename().string(), {{"images", "labels"}, {"idx3", "idx1"}});
}

absl::Status ReadImages(std::vector<std::string> files, const std::string& labels,
                        const char* labels_flag, Classes& classes, Dataset& data) {
  // A folder or a glob may well take in the label files too.
  for (const std::string& images : std::vector(files)) {
    if (LabelsBeside(images) != images) std::erase(files, LabelsBeside(images));
  }
  std::vector<std::string> label_files;
  if (labels.empty()) {
    for (const std::string& images : files) {
      std::error_code error;
      label_files.push_back(LabelsBeside(images));
      if (label_files.back() == images || !fs::exists(label_files.back(), error)) {
        return Invalid(images, ": IDX images need a file of labels; pass ", labels_flag);
      }
    }
  } else {
    KVTRAIN_ASSIGN(label_files, ListFiles(labels));
  }
  if (label_files.size() != files.size()) {
    return Invalid(labels_flag, " names ", label_files.size(), " files for ", files.size(),
                   " files of images");
  }
  for (size_t i = 0; i < files.size(); ++i) {
    KVTRAIN_TRY(ReadIdx(files[i], label_files[i], classes, data));
  }
  return absl::OkStatus();
}

absl::StatusOr<Dataset> ReadFiles(const std::string& pattern, const std::string& labels,
                                  const char* labels_flag, const std::string& given_format,
                                  Classes& classes) {
  KVTRAIN_ASSIGN(const std::vector<std::string> files, ListFiles(pattern));
  KVTRAIN_ASSIGN(const std::string format, FormatOf(files.front(), given_format));
  Dataset data;
  if (format == "idx") {
    KVTRAIN_TRY(ReadImages(files, labels, labels_flag, classes, data));
  } else {
    if (!labels.empty()) return Invalid(labels_flag, " is for IDX; LibSVM files hold their labels");
    for (const std::string& file : files) KVTRAIN_TRY(ReadLibSvm(file, classes, data));
  }
  if (data.size() == 0) return Invalid(pattern, ": there are no examples in it");
  return data;
}

absl::Status HoldOut(double fraction, uint64_t seed, Data& data) {
  const size_t total = data.train.size();
  const auto count = static_cast<size_t>(std::round(fraction * static_cast<double>(total)));
  if (count == 0 || count == total) {
    return Invalid("--valid-fraction ", fraction, " of ", total, " examples leaves one side empty");
  }
  std::vector<size_t> order(total);
  Shuffle(Random(seed), order);
  data.valid = data.train.Subset(std::span(order).first(count));
  data.train = data.train.Subset(std::span(order).subspan(count));
  return absl::OkStatus();
}

std::string DescribeExamples(const Dataset& data) {
  return data.is_sparse() ? "sparse" : absl::StrCat("images of ", data.width, " values");
}

}  // namespace

absl::Status CheckDataOptions(const DataOptions& options) {
  if (options.train.empty()) return Invalid("--train is needed: the file of training examples");
  if (!options.format.empty() && options.format != "idx" && options.format != "libsvm") {
    return Invalid("unknown format ", Quoted(options.format), "; use idx or libsvm");
  }
  if (!(options.valid_fraction >= 0 && options.valid_fraction < 1)) {
    return Invalid("--valid-fraction must be at least 0 and below 1, not ", options.valid_fraction);
  }
  if (options.valid_fraction > 0 && !options.valid.empty()) {
    return Invalid("give --valid or --valid-fraction, not both");
  }
  if (options.valid.empty() && !options.valid_labels.empty()) {
    return Invalid("--valid-labels needs --valid");
  }
  return absl::OkStatus();
}

absl::StatusOr<Data> LoadData(const DataOptions& options) {
  KVTRAIN_TRY(CheckDataOptions(options));
  KVTRAIN_ASSIGN(Classes classes, Classes::Create(options.label_map));
  Data data;
  KVTRAIN_ASSIGN(data.train, ReadFiles(options.train, options.train_labels, "--train-labels",
                                       options.format, classes));
  classes.Freeze(data.train.labels);
  data.classes = classes.names();
  if (data.classes.size() < 2) {
    return Invalid(options.train, ": every example has the label ", Quoted(data.classes[0]));
  }

  if (options.valid_fraction > 0) KVTRAIN_TRY(HoldOut(options.valid_fraction, options.seed, data));
  if (options.valid.empty()) return data;
  KVTRAIN_ASSIGN(data.valid, ReadFiles(options.valid, options.valid_labels, "--valid-labels",
                                       options.format, classes));
  if (data.valid.width != data.train.width) {
    return Invalid(options.valid, ": its examples are ", DescribeExamples(data.valid),
                   ", but those for training are ", DescribeExamples(data.train));
  }
  data.train.shape = data.valid.shape = data.train.shape.CommonWith(data.valid.shape);
  return data;
}

}  // namespace kvtrain

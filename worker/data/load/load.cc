#include "worker/data/load/load.h"

#include <cmath>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "worker/data/batches/distributed_sampler.h"
#include "worker/data/formats/idx.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/load/load_tables.h"
#include "worker/data/load/targets.h"
#include "worker/data/tabular/holdout.h"
#include "worker/data/text/decoder.h"
#include "worker/data/text/file_format.h"
#include "worker/data/text/files.h"

namespace kvtrain {
namespace {

bool NamesColumns(const DataOptions& options) {
  return options.numeric || !(options.label + options.text + options.ignore + options.columns +
                              options.delimiter + options.decimal)
                                 .empty();
}

absl::Status ReadImages(std::vector<std::string> files, const std::string& labels,
                        const char* labels_flag, const OnProgress& on_progress, Labels& classes,
                        Dataset& data) {
  files = WithoutLabelFiles(std::move(files));
  std::vector<std::string> label_files;
  if (labels.empty()) {
    for (const std::string& images : files) {
      label_files.push_back(LabelFileOf(images));
      KVTRAIN_ASSIGN(const bool exists, blob::Exists(label_files.back()));
      if (label_files.back() == images || !exists) {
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
    KVTRAIN_TRY(ReadIdx(files[i], label_files[i], classes, data, on_progress));
  }
  return absl::OkStatus();
}

absl::StatusOr<Dataset> ReadFiles(const std::string& pattern, const std::string& labels,
                                  const char* labels_flag, const std::string& format,
                                  const DataOptions& options, Labels& classes) {
  KVTRAIN_ASSIGN(const std::vector<std::string> files, ListFiles(pattern));
  Dataset data;
  if (format == "idx") {
    KVTRAIN_TRY(ReadImages(files, labels, labels_flag, options.on_progress, classes, data));
  } else {
    if (!labels.empty()) return Invalid(labels_flag, " is for IDX; LibSVM files hold their labels");
    for (const std::string& file : files)
      KVTRAIN_TRY(ReadLibSvm(file, classes, data, options.on_progress, options.encoding));
  }
  if (data.size() == 0) return Invalid(pattern, ": there are no examples in it");
  return data;
}

absl::Status HoldOut(const DataOptions& options, Data& data) {
  const size_t total = data.train.size();
  const double fraction = options.valid_fraction;
  auto count = static_cast<size_t>(std::round(fraction * static_cast<double>(total)));
  if (fraction == 0) {
    count = options.hold_out && options.valid.empty() ? HeldOutCount(total) : 0;
    data.held_out = count > 0;
    if (count == 0) return absl::OkStatus();
  } else if (count == 0 || count == total) {
    return Invalid("--valid-fraction ", fraction, " of ", total, " examples leaves one side empty");
  }
  std::vector<size_t> order(total);
  Shuffle(Random(options.seed), order);
  data.valid = data.train.Subset(std::span(order).first(count));
  data.train = data.train.Subset(std::span(order).subspan(count));
  return absl::OkStatus();
}

std::string DescribeExamples(const Dataset& data) {
  return data.is_sparse() ? "sparse" : absl::StrCat("images of ", data.width, " values");
}

void FitTargetInMemory(Data& data) {
  NumberProfile targets;
  for (const double target : data.train.targets) targets.Add(target);
  if (const std::optional<OutlierBounds> bounds = FitTarget(targets, data.rules, data)) {
    for (double& target : data.train.targets) target = bounds->Clip(target);
  }
}

void ScaleFeatures(const DataOptions& options, Data& data) {
  data.feature_scales = options.inherited ? options.inherited->feature_scales
                                          : FeatureScales::Fit(data.train, options.on_progress);
  if (!data.feature_scales) return;
  data.feature_scales->Apply(data.train, options.on_progress);
  if (std::string note = data.feature_scales->Describe(); !note.empty())
    data.notes.push_back(std::move(note));
}

absl::StatusOr<Data> LoadIntoMemory(const DataOptions& options, const std::string& format) {
  const bool regress = options.task == "regress";
  if (regress && format == "idx")
    return Invalid("IDX labels are classes, so --task regress cannot use them");
  KVTRAIN_ASSIGN(Labels classes,
                 Labels::Create(options.label_map,
                                regress ? Labels::Kind::kTargets : Labels::Kind::kWholeNumbers));
  if (options.inherited) KVTRAIN_TRY(classes.Inherit(options.inherited->classes));
  Data data;
  if (options.inherited) data.rules = options.inherited->rules;
  KVTRAIN_ASSIGN(data.train, ReadFiles(options.train, options.train_labels, "--train-labels",
                                       format, options, classes));
  classes.Freeze(data.train.labels);
  data.classes = classes.classes();
  if (regress) FitTargetInMemory(data);
  if (data.train.is_sparse()) ScaleFeatures(options, data);

  KVTRAIN_TRY(HoldOut(options, data));
  if (options.valid.empty() || data.classes.size() == 1) return data;
  KVTRAIN_ASSIGN(const std::string valid_format, FormatOf(options.valid, options, format));
  KVTRAIN_ASSIGN(data.valid, ReadFiles(options.valid, options.valid_labels, "--valid-labels",
                                       valid_format, options, classes));
  if (data.valid.width != data.train.width) {
    return Invalid(options.valid, ": its examples are ", DescribeExamples(data.valid),
                   ", but those for training are ", DescribeExamples(data.train));
  }
  if (data.feature_scales) data.feature_scales->Apply(data.valid, options.on_progress);
  data.train.shape = data.valid.shape = data.train.shape.CommonWith(data.valid.shape);
  return data;
}

}  // namespace

absl::StatusOr<std::string> FormatOf(const std::string& pattern, const DataOptions& options,
                                     const std::string& otherwise) {
  if (!options.format.empty()) return options.format;
  KVTRAIN_ASSIGN(const std::vector<std::string> files, ListFiles(pattern));
  std::string format = FormatByName(files.front());
  absl::StatusOr<std::string> by_content = "";
  for (size_t i = 0; i < files.size() && by_content.ok() && by_content->empty(); ++i)
    by_content = FormatByContent(files[i], options.encoding);
  if (format.empty()) format = otherwise;
  if (format.empty()) {
    KVTRAIN_ASSIGN(format, by_content);
  } else if (options.train_labels.empty() && by_content.ok() && !by_content->empty() &&
             *by_content != "csv") {
    // These formats are unmistakable. Where the file cannot be read, its reader says why.
    format = *by_content;
  }
  // With a label of another name, a file in Criteo's layout is read as plain CSV.
  const bool other_label = !options.label.empty() && options.label != "label";
  if (format == "criteo" ? other_label : NamesColumns(options)) return "csv";
  if (!format.empty()) return format;
  return Invalid(files.front(),
                 ": its format cannot be told, since it is a pipe or has no records; pass --format "
                 "idx, libsvm, csv or criteo");
}

absl::Status CheckDataOptions(const DataOptions& options) {
  if (options.train.empty()) return Invalid("--train is needed: the file of training examples");
  if (const std::string& format = options.format; !format.empty() && format != "idx" &&
                                                  format != "libsvm" && format != "csv" &&
                                                  format != "criteo") {
    return Invalid("unknown format ", Quoted(format), "; use idx, libsvm, csv or criteo");
  }
  if (options.task != "classify" && options.task != "regress") {
    return Invalid("unknown task ", Quoted(options.task), "; use classify or regress");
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
  if (!options.encoding.empty()) KVTRAIN_TRY(Decoder::Open(options.encoding).status());
  return ParseDecimalMark(options.decimal).status();
}

absl::StatusOr<Data> LoadData(const DataOptions& options) {
  KVTRAIN_TRY(CheckDataOptions(options));
  KVTRAIN_ASSIGN(const std::string format, FormatOf(options.train, options, ""));
  const bool tables = format == "csv" || format == "criteo";
  if (!tables && NamesColumns(options))
    return Invalid(options.train, " is read as ", format, ", which has no columns to name");
  if (tables && !(options.train_labels + options.valid_labels).empty()) {
    return Invalid(
        "--train-labels and --valid-labels are for IDX; in a table, --label names a column");
  }
  if (format == "idx" && !options.encoding.empty())
    return Invalid("--encoding is for text, and IDX files are binary");
  const std::optional<Preprocessing>& inherited = options.inherited;
  if (inherited && inherited->schema.has_value() != tables) {
    return Invalid(options.train, " is read as ", format, ", but the checkpoint was ",
                   tables ? "not " : "", "trained on a table");
  }
  if (inherited && inherited->target.has_value() != (options.task == "regress")) {
    return Invalid("the checkpoint is for --task ", inherited->target ? "regress" : "classify");
  }
  KVTRAIN_ASSIGN(Data data, tables ? LoadTables(options, format == "criteo")
                                   : LoadIntoMemory(options, format));
  data.inherits = inherited.has_value();
  if (inherited) data.target = inherited->target;
  if (data.classes.size() != 1) return data;
  return Invalid(options.train, ": every example has the label ", Quoted(data.classes[0]));
}

}  // namespace kvtrain

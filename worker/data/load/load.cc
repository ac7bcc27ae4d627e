#include "worker/data/load/load.h"

#include <array>
#include <cmath>
#include <utility>

#include "absl/algorithm/container.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "worker/data/batches/distributed_sampler.h"
#include "worker/data/formats/idx.h"
#include "worker/data/formats/libsvm.h"
#include "worker/data/load/load_libsvm.h"
#include "worker/data/load/load_tables.h"
#include "worker/data/load/targets.h"
#include "worker/data/packed_json.h"
#include "worker/data/tabular/holdout.h"
#include "worker/data/text/decoder.h"
#include "worker/data/text/file_format.h"
#include "worker/data/text/files.h"

namespace kvtrain {
namespace {

// Every worker holds the score of each, for --group.
constexpr size_t kMaxGroupedExamples = 10'000'000;

constexpr std::array kFormats = {"idx", "libsvm", "csv", "criteo", "parquet", "arrow", "jsonl"};
constexpr const char* kFormatChoices = "idx, libsvm, csv, criteo, parquet, arrow or jsonl";

bool NamesColumns(const DataOptions& options) {
  return options.numeric ||
         !(options.label + options.text + options.ignore + options.columns + options.delimiter +
           options.decimal + options.weight + options.group + options.valid_after)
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
  if (data.feature_scales) data.feature_scales->Apply(data.train, options.on_progress);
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

absl::StatusOr<Data> LoadFormat(const DataOptions& options, const std::string& format) {
  if (IsTableFormat(format)) return LoadTables(options, format == "criteo");
  if (format == "idx" || !(options.train_labels + options.valid_labels).empty())
    return LoadIntoMemory(options, format);
  KVTRAIN_ASSIGN(std::optional<Data> streamed, StreamLibSvm(options));
  if (streamed) return *std::move(streamed);
  return LoadIntoMemory(options, format);
}

// Whether all workers see files of the same sizes, which are worth dividing. They must all decide
// alike, or some would wait for a part that never comes.
absl::StatusOr<bool> AgreeToDivide(const DataOptions& options, const std::string& format,
                                   const ReadingGroup& group) {
  KVTRAIN_ASSIGN(const std::optional<uint64_t> train_bytes, SizeOfFiles(options.train));
  KVTRAIN_ASSIGN(const std::optional<uint64_t> valid_bytes, SizeOfFiles(options.valid));
  nlohmann::json own;
  if (train_bytes && valid_bytes && *train_bytes + *valid_bytes >= group.min_bytes) {
    KVTRAIN_ASSIGN(const std::vector<std::string> paths, ListFiles(options.train));
    own = {format, paths.size(), *train_bytes, *valid_bytes, Packed(options.valid_after)};
  }
  KVTRAIN_ASSIGN(const std::vector<nlohmann::json> all, group.all_gather(own));
  return !own.is_null() && absl::c_count(all, own) == std::ssize(all);
}

// Only a worker that reads all of the data can say exactly what is wrong with it.
absl::StatusOr<Data> LoadTogetherOrAlone(DataOptions options, const std::string& format) {
  if (options.readers) {
    KVTRAIN_ASSIGN(const bool divides, AgreeToDivide(options, format, *options.readers));
    if (!divides) options.readers.reset();
  }
  absl::StatusOr<Data> data = LoadFormat(options, format);
  if (!options.readers || !absl::IsInvalidArgument(data.status())) return data;
  options.readers.reset();
  return LoadFormat(options, format);
}

absl::Status CheckGroups(const Data& data) {
  if (!data.has_groups) return absl::OkStatus();
  if (data.classes.size() > 2)
    return Invalid("--group ranks by one score, so it needs two classes or --task regress");
  if (data.ValidationSource()->size() == 0) return Invalid("--group needs validation data");
  if (data.ValidationSource()->size() <= kMaxGroupedExamples) return absl::OkStatus();
  return Invalid("--group takes at most ", kMaxGroupedExamples, " validation examples");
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
  return Invalid(
      files.front(),
      ": its format cannot be told, since it is a pipe or has no records; pass --format ",
      kFormatChoices);
}

absl::Status CheckDataOptions(const DataOptions& options) {
  if (options.train.empty()) return Invalid("--train is needed: the file of training examples");
  if (!options.format.empty() && !absl::c_linear_search(kFormats, options.format))
    return Invalid("unknown format ", Quoted(options.format), "; use ", kFormatChoices);
  if (options.task != "classify" && options.task != "regress") {
    return Invalid("unknown task ", Quoted(options.task), "; use classify or regress");
  }
  if (!(options.valid_fraction >= 0 && options.valid_fraction < 1)) {
    return Invalid("--valid-fraction must be at least 0 and below 1, not ", options.valid_fraction);
  }
  if (options.valid_fraction > 0 && !options.valid.empty()) {
    return Invalid("give --valid or --valid-fraction, not both");
  }
  if (!options.valid_after.empty() && (options.valid_fraction > 0 || !options.valid.empty()))
    return Invalid("--valid-after takes the place of --valid and --valid-fraction");
  if (options.valid.empty() && !options.valid_labels.empty()) {
    return Invalid("--valid-labels needs --valid");
  }
  if (!options.encoding.empty()) KVTRAIN_TRY(Decoder::Open(options.encoding).status());
  return ParseDecimalMark(options.decimal).status();
}

absl::StatusOr<Data> LoadData(const DataOptions& options) {
  KVTRAIN_TRY(CheckDataOptions(options));
  KVTRAIN_ASSIGN(const std::string format, FormatOf(options.train, options, ""));
  const bool tables = IsTableFormat(format);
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
  KVTRAIN_ASSIGN(Data data, LoadTogetherOrAlone(options, format));
  if (data.classes.size() == 1)
    return Invalid(options.train, ": every example has the label ", Quoted(data.classes[0]));
  data.inherits = inherited.has_value();
  if (inherited) data.target = inherited->target;
  if (std::string note = data.feature_scales.value_or(FeatureScales()).Describe(); !note.empty())
    data.notes.push_back(std::move(note));
  data.has_weights = !options.weight.empty();
  data.has_groups = !options.group.empty();
  KVTRAIN_TRY(CheckGroups(data));
  return data;
}

absl::StatusOr<Data> LoadValidation(DataOptions options, const Preprocessing& rules,
                                    bool of_images) {
  options.task = rules.target ? "regress" : "classify";
  Data data{.classes = rules.classes,
            .target = rules.target,
            .rules = rules.rules,
            .feature_scales = rules.feature_scales,
            .schema = rules.schema,
            .has_weights = !options.weight.empty(),
            .has_groups = !options.group.empty()};
  if (!rules.schema && NamesColumns(options))
    return Invalid("the model was not trained on a table, so it has no columns to name");
  if (!of_images && !options.valid_labels.empty()) return Invalid("--labels is for IDX images");
  if (of_images) {
    KVTRAIN_ASSIGN(Labels classes, Labels::Create(options.label_map));
    KVTRAIN_TRY(classes.Inherit(rules.classes));
    KVTRAIN_ASSIGN(data.valid, ReadFiles(options.valid, options.valid_labels, "--labels", "idx",
                                         options, classes));
  } else {
    KVTRAIN_TRY((rules.schema ? LoadValidationTables : StreamLibSvmValidation)(options, data));
  }
  KVTRAIN_TRY(CheckGroups(data));
  return data;
}

}  // namespace kvtrain

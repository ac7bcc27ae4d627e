#include "tools/commands/data_flags.h"

#include <filesystem>

#include "kvstore/base/status.h"
#include "tools/cli/job_flags.h"
#include "worker/data/load/load.h"

DEFINE_string(train, "",
              "PATH: the training data: a file, a glob or a folder; or - to follow standard input");
DEFINE_string(train_labels, "", "PATH: its labels, for IDX (found by name beside MNIST's files)");
DEFINE_string(valid, "", "PATH: the validation data");
DEFINE_string(valid_labels, "", "PATH: its labels, for IDX");
DEFINE_double(valid_fraction, 0, "F: validate on this share of the training data instead");
DEFINE_string(valid_after, "",
              "COLUMN=VALUE: validate on the rows after this time or number instead");
DEFINE_string(format, "",
              "NAME: csv, parquet, arrow, jsonl, criteo, libsvm or idx (as its content shows)");
DEFINE_string(encoding, "", "NAME: that of text files, such as cp1252 or utf-16 (UTF-8)");
DEFINE_string(decimal, "", "MARK: point or comma, where a table's numbers do not show which");
DEFINE_string(task, "classify", "NAME: classify (default) or regress");
DEFINE_string(label, "", "COLUMN: the one to predict (that named label, target or class)");
DEFINE_string(label_map, "", "FROM:TO,...: labels to replace, in all files");
DEFINE_string(columns, "", "COLUMNS: the names of all columns, for a file without a header");
DEFINE_string(numeric, "", "COLUMNS: all that hold numbers (by default those that look so)");
DEFINE_string(text, "", "COLUMNS: some that hold text or codes, however they look");
DEFINE_string(ignore, "", "COLUMNS: those to leave out");
DEFINE_string(weight, "", "COLUMN: how much each example counts");
DEFINE_string(group, "", "COLUMN: also give AUC and NDCG within its groups, such as users");
DEFINE_string(data, "", "PATH: a file, a glob or a folder like the training data");
DEFINE_string(delimiter, "",
              "CHARACTER: between cells, or tab (by default , ; | or tab, as found)");

namespace kvtrain {

absl::StatusOr<DataOptions> ReadDataOptions(const Arguments& arguments, bool many_readers) {
  for (const char* flag : {"train", "train_labels", "valid", "valid_labels"}) {
    const std::vector<std::string> paths = arguments.All(flag);
    if (paths.size() > 1) {
      return Invalid(Spelled(flag), " is given twice; for several files use a glob or a folder");
    }
    std::error_code ignored;
    if (!paths.empty() && many_readers && std::filesystem::is_other(paths[0], ignored)) {
      return Invalid(paths[0], ": every worker reads the data, so it cannot be a pipe or a device");
    }
  }
  for (const char* flag : {"columns", "numeric", "text", "ignore"}) {
    if (arguments.All(flag).size() > 1) {
      return Invalid(Spelled(flag), " is given twice; put commas between several names");
    }
  }
  const DataOptions options{.train = FLAGS_train,
                            .train_labels = FLAGS_train_labels,
                            .valid = FLAGS_valid,
                            .valid_labels = FLAGS_valid_labels,
                            .valid_fraction = FLAGS_valid_fraction,
                            .valid_after = FLAGS_valid_after,
                            .format = FLAGS_format,
                            .label_map = FLAGS_label_map,
                            .seed = FLAGS_seed,
                            .task = FLAGS_task,
                            .encoding = FLAGS_encoding,
                            .label = FLAGS_label,
                            .numeric = arguments.IfGiven("numeric", FLAGS_numeric),
                            .text = FLAGS_text,
                            .ignore = FLAGS_ignore,
                            .columns = FLAGS_columns,
                            .delimiter = FLAGS_delimiter,
                            .decimal = FLAGS_decimal,
                            .weight = FLAGS_weight,
                            .group = FLAGS_group};
  KVTRAIN_TRY(CheckDataOptions(options));
  return options;
}

absl::StatusOr<std::string> ReadModelAndDataFlags(const Arguments& arguments) {
  for (const char* flag : {"data", "keep", "columns", "allow_unknown"}) {
    if (arguments.All(flag).size() > 1) return Invalid(Spelled(flag), " is given twice");
  }
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  if (settings.job_dir.empty()) return Invalid("--job-dir is needed: the folder of a run");
  if (FLAGS_data.empty()) return Invalid("--data is needed: the file of examples");
  return settings.job_dir;
}

}  // namespace kvtrain

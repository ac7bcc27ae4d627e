#include <nlohmann/json.hpp>

#include "kvstore/base/status.h"
#include "kvstore/blob/output_file.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/commands/data_flags.h"
#include "worker/predict/evaluate_files.h"
#include "worker/predict/job_follower.h"

DEFINE_string(labels, "", "PATH: the labels of IDX images (found by name beside MNIST's files)");

namespace kvtrain {
namespace {

absl::Status RunEvaluate(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const std::string job_dir, ReadModelAndDataFlags(arguments));
  KVTRAIN_ASSIGN(const auto model, OpenSnapshot(job_dir, PrintWarning));
  const DataOptions options{.valid = FLAGS_data,
                            .valid_labels = FLAGS_labels,
                            .label_map = FLAGS_label_map,
                            .encoding = FLAGS_encoding,
                            .columns = FLAGS_columns,
                            .delimiter = FLAGS_delimiter,
                            .decimal = FLAGS_decimal,
                            .weight = FLAGS_weight,
                            .group = FLAGS_group};
  KVTRAIN_ASSIGN(const Evaluation evaluation, EvaluateFiles(*model, options, PrintWarning));
  nlohmann::ordered_json figures = {{"examples", evaluation.examples}, {"loss", evaluation.loss}};
  figures.update(nlohmann::ordered_json(evaluation.metrics));
  return OutputFile::StandardOutput().Write(figures.dump(2) + "\n");
}

}  // namespace

Command EvaluateCommand() {
  return {"evaluate",
          "Scores a trained model on labelled data, and prints the figures as JSON.",
          "--job-dir DIR --data PATH [--weight COLUMN] [--group COLUMN]",
          {"job_dir", "data", "labels", "label_map", "weight", "group", "columns", "delimiter",
           "decimal", "encoding"},
          Command::Positionals::kNone,
          RunEvaluate};
}

}  // namespace kvtrain

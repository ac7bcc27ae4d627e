#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/output_file.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/commands/data_flags.h"
#include "worker/data/text/files.h"
#include "worker/predict/job_follower.h"
#include "worker/predict/predict_files.h"

DEFINE_string(output, "", "FILE: where the CSV goes (standard output)");
DEFINE_string(keep, "", "COLUMNS: those of the input to copy, ahead of the prediction");
DEFINE_string(allow_unknown, "", "COLUMNS: those whose values may all be new, as for new users");

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

absl::Status PredictInto(const std::function<absl::Status(std::string_view)>& write,
                         const Snapshot& model) {
  return PredictFiles(model,
                      {FLAGS_data, FLAGS_keep, FLAGS_columns, FLAGS_delimiter, FLAGS_decimal,
                       FLAGS_encoding, FLAGS_allow_unknown},
                      write, PrintWarning);
}

absl::Status PredictInto(OutputFile& file, const Snapshot& model) {
  return PredictInto([&](std::string_view text) { return file.Write(text); }, model);
}

absl::Status CheckIsNoInput(const fs::path& output, const Snapshot& model) {
  const auto is_output = [&](const fs::path& path) {
    std::error_code ignored;
    return blob::IsRemote(path) ? blob::Absolute(path) == blob::Absolute(output)
                                : fs::equivalent(path, output, ignored);
  };
  if (is_output(model.origin().path)) return Invalid("--output is the model itself");
  KVTRAIN_ASSIGN(const std::vector<std::string> inputs, ListFiles(FLAGS_data));
  if (std::ranges::any_of(inputs, is_output))
    return Invalid("--output is one of the files of --data");
  return absl::OkStatus();
}

absl::Status PredictIntoObject(const fs::path& url, const Snapshot& model) {
  KVTRAIN_ASSIGN(const std::unique_ptr<blob::Writer> object, blob::OpenWriter(url, /*bytes=*/0));
  KVTRAIN_TRY(PredictInto([&](std::string_view text) { return object->Append(text); }, model));
  return object->Commit();
}

// The output appears only when it is complete, and an earlier file survives a failure.
absl::Status PredictIntoFile(fs::path path, const Snapshot& model) {
  KVTRAIN_TRY(CheckIsNoInput(path, model));
  if (blob::IsRemote(path)) return PredictIntoObject(path, model);
  std::error_code error;
  // A link such as /dev/stdout stands for a file that is open already, and must not be replaced.
  const bool is_open = path.native().starts_with("/dev/") || path.native().starts_with("/proc/");
  if (!is_open && fs::is_regular_file(path, error) && fs::is_symlink(path, error))
    path = fs::canonical(path, error);
  if (fs::is_directory(path, error))
    return Invalid("cannot write ", path.string(), ": it is a folder");
  const bool in_place = fs::is_other(path, error) || fs::is_symlink(path, error);
  const auto write = [&](const fs::path& target) {
    KVTRAIN_ASSIGN(OutputFile file, OutputFile::Open(target, OutputFile::Mode::kTruncate));
    KVTRAIN_TRY(PredictInto(file, model));
    return in_place ? absl::OkStatus() : file.Sync();
  };
  // No lock keeps two commands from writing the same file, so each has its own temporary one.
  return in_place ? write(path)
                  : WriteAtomically(path, write, absl::StrCat(".", getpid(), ".partial"));
}

absl::Status RunPredict(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const std::string job_dir, ReadModelAndDataFlags(arguments));
  KVTRAIN_ASSIGN(const auto model, OpenSnapshot(job_dir, PrintWarning));
  if (!FLAGS_output.empty() && FLAGS_output != "-") return PredictIntoFile(FLAGS_output, *model);
  OutputFile out = OutputFile::StandardOutput();
  return PredictInto(out, *model);
}

}  // namespace

Command PredictCommand() {
  return {"predict",
          "Writes a trained model's predictions as CSV, in the order of the examples.",
          "--job-dir DIR --data PATH [--output FILE] [--keep COLUMNS]",
          {"job_dir", "data", "output", "keep", "columns", "delimiter", "decimal", "encoding",
           "allow_unknown"},
          Command::Positionals::kNone,
          RunPredict};
}

}  // namespace kvtrain

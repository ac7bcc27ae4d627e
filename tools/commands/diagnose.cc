#include <array>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/observe/checks.h"

namespace kvtrain {
namespace {

// Returns how many are problems.
int PrintCheckResults(const std::vector<CheckResult>& results) {
  constexpr std::array kLevels = {"ok", "note", "PROBLEM"};
  int problems = 0;
  for (const CheckResult& result : results) {
    PrintLine(absl::StrFormat("%-7s  %-10s  %s", kLevels[static_cast<size_t>(result.level)],
                              result.subject, result.text));
    if (!result.fix.empty()) PrintLine(absl::StrFormat("%21s-> %s", "", result.fix));
    if (result.level == CheckResult::Level::kProblem) ++problems;
  }
  return problems;
}

absl::Status RunDiagnose(const Arguments& arguments) {
  int problems = PrintCheckResults(CheckHost());
  // After the host, since CUDA's threads would take the SIGCHLD that its check of Python waits for.
  problems += PrintCheckResults(CheckGpus());
  problems += PrintCheckResults(CheckJob(arguments));
  if (problems == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("found ", problems, problems == 1 ? " problem" : " problems"));
}

}  // namespace

Command DiagnoseCommand() {
  return {"diagnose",
          "Checks this host and its way to a job, and says what to fix.",
          "[--job-dir DIR | --scheduler HOST:PORT]",
          {"job_dir", "scheduler", "timeout"},
          Command::Positionals::kNone,
          RunDiagnose};
}

}  // namespace kvtrain

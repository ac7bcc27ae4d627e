#include <array>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/observe/findings.h"

namespace kvtrain {
namespace {

// Returns how many are problems.
int PrintFindings(const std::vector<Finding>& findings) {
  constexpr std::array kLevels = {"ok", "note", "PROBLEM"};
  int problems = 0;
  for (const Finding& finding : findings) {
    PrintLine(absl::StrFormat("%-7s  %-10s  %s", kLevels[static_cast<size_t>(finding.level)],
                              finding.subject, finding.text));
    if (!finding.fix.empty()) PrintLine(absl::StrFormat("%21s-> %s", "", finding.fix));
    if (finding.level == Finding::Level::kProblem) ++problems;
  }
  return problems;
}

absl::Status RunDiagnose(const Arguments& arguments) {
  int problems = PrintFindings(ExamineHost());
  problems += PrintFindings(ExamineJob(arguments));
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

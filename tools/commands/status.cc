#include "kvstore/base/status.h"
#include "tools/cli/console.h"
#include "tools/cli/job_flags.h"
#include "tools/commands/commands.h"
#include "tools/observe/find_job.h"
#include "tools/observe/status_text.h"

namespace kvtrain {
namespace {

absl::Status RunStatus(const Arguments& arguments) {
  KVTRAIN_ASSIGN(JobEndpoint job, FindJob(arguments));
  KVTRAIN_ASSIGN(const proto::StatusReport report, QueryJobStatus(job));
  PrintLine(FLAGS_json ? StatusAsJson(report) : StatusAsTable(report));
  return absl::OkStatus();
}

}  // namespace

Command StatusCommand() {
  return {"status",
          "Shows the processes of a running job.",
          "--job-dir DIR | --scheduler HOST:PORT [--json]",
          {"job_dir", "scheduler", "json", "timeout"},
          Command::Positionals::kNone,
          RunStatus};
}

}  // namespace kvtrain

#include "tools/launch/job_process.h"

#include <sys/wait.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "kvstore/job/job_folder.h"
#include "kvstore/wire/message.h"
#include "tools/cli/console.h"
#include "tools/launch/remote/agent.h"

namespace kvtrain {
namespace {

constexpr size_t kLastLines = 10;
constexpr Duration kMinAgentPatience = std::chrono::seconds(10);
// Anything shorter could be an ordinary word.
constexpr size_t kShortestHiddenSecret = 8;

}  // namespace

JobProcess::JobProcess(const RoleSpec& task, Context& context)
    : context_(context),
      role_(task.role),
      host_(task.host),
      name_(role_ == proto::ROLE_SCHEDULER ? "scheduler"
                                           : absl::StrCat(RoleName(role_), " ", task.rank)) {}

absl::StatusOr<std::unique_ptr<JobProcess>> JobProcess::Start(const RoleSpec& task,
                                                              Context& context) {
  const LaunchOptions& options = context.options;
  std::unique_ptr<JobProcess> process(new JobProcess(task, context));
  if (!options.job_dir.empty()) {
    const std::string file = absl::StrReplaceAll(process->name_, {{" ", "-"}}) + ".log";
    KVTRAIN_ASSIGN(process->log_, OutputFile::Open(std::filesystem::path(options.job_dir) /
                                                       job_folder::kLogs / file,
                                                   OutputFile::Mode::kAppend));
  }
  KVTRAIN_ASSIGN(process->child_, context.group->Spawn(process->Describe(task)));
  if (task.host == nullptr) {
    process->pid_ = process->child_;
    process->tree_.emplace(process->child_);
    return process;
  }
  const AgentOrders orders{.argv = task.argv,
                           .environment = task.environment,
                           .folder = options.cluster->folder,
                           .mark_file = context.claim.mark_file(),
                           .mark = context.claim.mark(),
                           .patience = std::max(options.timeout, kMinAgentPatience)};
  context.group->Tell(process->child_, orders.ToText(), /*wait=*/true);
  return process;
}

ProcessSpec JobProcess::Describe(const RoleSpec& task) {
  ProcessSpec spec;
  if (host_ == nullptr) {
    spec = {.argv = task.argv,
            .environment = task.environment,
            .shares_stdout = role_ == proto::ROLE_WORKER && context_.options.as_one_program};
  } else {
    // mpirun and srun pass variables on, and may put them on command lines to do so.
    spec = {.argv = context_.options.cluster->AgentCommand(*host_),
            .environment = {{"KVTRAIN_SECRET", ""}},
            .listens = true};
  }
  child_name_ = spec.argv.front();
  spec.on_line = [this](const std::string& line, bool is_stderr) {
    const std::string& secret = context_.options.secret;
    if (host_ != nullptr && OnAgentLine(line)) return;
    // A worker's script may well print its environment.
    OnLine(secret.size() < kShortestHiddenSecret
               ? line
               : absl::StrReplaceAll(line, {{secret, "<secret>"}}),
           is_stderr);
  };
  spec.on_exit = [this](int wait_status) { OnExit(wait_status); };
  return spec;
}

bool JobProcess::OnAgentLine(const std::string& line) {
  absl::string_view text = line;
  if (absl::ConsumePrefix(&text, kAgentStarted)) return absl::SimpleAtoi(text, &pid_);
  if (absl::ConsumePrefix(&text, kAgentEnded))
    return absl::SimpleAtoi(text, &wait_status_.emplace());
  ProcessTree::Activity activity{bytes_read_, line == kAgentStopped};
  if (activity.stopped ||
      (absl::ConsumePrefix(&text, kAgentRunning) && absl::SimpleAtoi(text, &activity.bytes_read))) {
    OnActivity(activity);
    return true;
  }
  if (line == kAgentUnheeded) heeds_ = false;
  return line == kAgentUnheeded;
}

void JobProcess::OnLine(const std::string& line, bool is_stderr) {
  if (log_) {
    if (const absl::Status logged = log_->Write(line + "\n"); !logged.ok()) {
      PrintWarning(std::string(logged.message()));
      log_.reset();
    }
  }
  if (is_stderr) last_errors_.emplace_back(absl::StripSuffix(line, "\r"));
  if (last_errors_.size() > kLastLines) last_errors_.pop_front();

  absl::string_view text = line;
  if (role_ != proto::ROLE_WORKER && absl::ConsumePrefix(&text, kListeningPrefix)) {
    address_ = std::string(text);
  } else if (absl::ConsumePrefix(&text, kWarningPrefix)) {
    if (context_.shown_warnings.emplace(text).second) PrintWarning(std::string(text));
  } else if (absl::ConsumePrefix(&text, kErrorPrefix)) {
    ShowOwnError();
    own_account_ = std::string(text);
  } else if (IsShown()) {
    PrintLineTo(is_stderr ? stderr : stdout, absl::StrCat("[", name_, "] ", line));
  }
}

void JobProcess::OnExit(int wait_status) {
  ended_ = true;
  tree_.reset();
  child_status_ = wait_status;
  if (host_ == nullptr) wait_status_ = wait_status;
  if (wait_status_ == 0) ShowOwnError();
}

void JobProcess::ShowOwnError() const {
  if (!own_account_.empty()) PrintWarning(name_ + ": " + own_account_);
}

bool JobProcess::IsShown() const {
  return role_ == proto::ROLE_WORKER && !context_.options.as_one_program;
}

void JobProcess::Inspect() {
  if (!tree_) return context_.group->Tell(child_, kAgentInspect);
  tree_->EndIdleWrapper();
  OnActivity(tree_->Sample());
}

void JobProcess::OnActivity(const ProcessTree::Activity& activity) {
  has_read_ |= std::exchange(bytes_read_, activity.bytes_read) != activity.bytes_read;
  stopped_since_ = activity.stopped ? std::min(stopped_since_, Clock::now()) : kNever;
}

// One without a handler gets the signal soon enough, along with its children.
void JobProcess::Terminate(pid_t program) {
  heeds_ = tree_ ? tree_->Terminate(program) : started();
  if (!tree_) context_.group->Tell(child_, absl::StrCat(kAgentTerminate, program, "\n"));
}

void JobProcess::Kill(const std::string& cause) {
  if (ended_ || !killed_for_.empty()) return;
  killed_for_ = cause;
  // srun ends its step on SIGTERM, and could not if it were killed.
  const bool is_srun = host_ != nullptr && context_.options.cluster->kind == Cluster::Kind::kSlurm;
  context_.group->Signal(child_, is_srun ? SIGTERM : SIGKILL);
}

void JobProcess::Release() {
  if (ended_) return;
  if (host_ != nullptr && started()) return context_.group->CloseInput(child_);
  // Servers and the scheduler outlast a SIGTERM.
  if (host_ != nullptr || role_ != proto::ROLE_WORKER) Kill("was no longer needed");
}

void JobProcess::Reassure() const {
  if (!ended_) context_.group->Tell(child_, kAgentStillHere);
}

std::optional<int> JobProcess::exit_status() const {
  if (!wait_status_ || !WIFEXITED(*wait_status_)) return std::nullopt;
  return WEXITSTATUS(*wait_status_);
}

bool JobProcess::vanished() const {
  return !wait_status_ || (WIFSIGNALED(*wait_status_) && WTERMSIG(*wait_status_) == SIGKILL);
}

std::string JobProcess::Cause() const {
  if (!killed_for_.empty()) return killed_for_;
  if (wait_status_) return DescribeExit(*wait_status_);
  return absl::StrCat(started() ? "was cut off: " : "could not be started: ", child_name_, " ",
                      DescribeExit(child_status_));
}

std::string JobProcess::ExitReport() const {
  if (host_ == nullptr) return absl::StrCat(name_, " (pid ", pid_, ") ", Cause());
  if (!started()) return absl::StrCat(name_, " (on ", host_->name, ") ", Cause());
  return absl::StrCat(name_, " (pid ", pid_, " on ", host_->name, ") ", Cause());
}

absl::Status JobProcess::Explain() const {
  const absl::StatusCode code = exit_status() == kExitBadInput ? absl::StatusCode::kInvalidArgument
                                                               : absl::StatusCode::kAborted;
  if (exit_status() && !own_account_.empty()) return {code, own_account_};
  std::string message = ExitReport();
  // A cluster's output is long, and what was shown may be far above.
  if ((!IsShown() || host_ != nullptr) && !last_errors_.empty()) {
    absl::StrAppend(&message, "; its last lines:\n  ", absl::StrJoin(last_errors_, "\n  "));
  }
  return {code, message};
}

}  // namespace kvtrain

#include "tools/launch/job_process.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/message.h"
#include "tools/cli/console.h"
#include "tools/launch/remote/agent_protocol.h"

namespace kvtrain {
namespace {

constexpr size_t kLastLines = 10;
constexpr Duration kMinAgentTimeout = std::chrono::seconds(10);
// A shorter secret could be an ordinary word, and is not hidden in the output.
constexpr size_t kMinHiddenSecretLength = 8;

proto::AgentRequest StartRequestFor(const RoleSpec& role, const JobProcess::Context& context) {
  proto::AgentRequest request;
  proto::AgentRequest::Start& start = *request.mutable_start();
  for (const std::string& argument : role.argv) start.add_argv(argument);
  for (const auto& [name, value] : role.environment) {
    proto::AgentRequest::Start::Variable& variable = *start.add_environment();
    variable.set_name(name);
    variable.set_value(value);
  }
  start.set_working_folder(context.options.cluster->folder);
  start.set_token_file(context.folder_lock.token_file());
  start.set_token(context.folder_lock.token());
  const Duration timeout = std::max(context.options.timeout, kMinAgentTimeout);
  start.set_timeout_seconds(std::chrono::ceil<std::chrono::seconds>(timeout).count());
  start.set_is_worker(role.role == proto::ROLE_WORKER);
  return request;
}

}  // namespace

JobProcess::JobProcess(const RoleSpec& role, Context& context)
    : context_(context),
      role_(role.role),
      host_(role.host),
      name_(role_ == proto::ROLE_SCHEDULER ? "scheduler"
                                           : absl::StrCat(RoleName(role_), " ", role.rank)) {
  for (const std::string name : {"KVTRAIN_SECRET", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}) {
    const auto given = role.environment.find(name);
    const char* secret =
        given == role.environment.end() ? std::getenv(name.c_str()) : given->second.c_str();
    if (secret != nullptr && std::strlen(secret) >= kMinHiddenSecretLength) {
      hidden_.emplace_back(secret, "<secret>");
    }
  }
}

absl::StatusOr<std::unique_ptr<JobProcess>> JobProcess::Start(const RoleSpec& role,
                                                              Context& context) {
  std::unique_ptr<JobProcess> process(new JobProcess(role, context));
  KVTRAIN_TRY(context.logs.Open(process->name_));
  KVTRAIN_ASSIGN(process->child_, context.group->Spawn(process->ToProcessSpec(role)));
  if (role.host == nullptr) {
    process->pid_ = process->child_;
    process->tree_.emplace(process->child_);
    return process;
  }
  process->SendToAgent(StartRequestFor(role, context));
  return process;
}

ProcessSpec JobProcess::ToProcessSpec(const RoleSpec& role) {
  ProcessSpec spec;
  if (host_ == nullptr) {
    spec = {.argv = role.argv,
            .environment = role.environment,
            .shares_stdout = role_ == proto::ROLE_WORKER && context_.options.as_one_program};
  } else {
    // mpirun and srun pass variables on, and may put them on command lines to do so.
    spec = {.argv = context_.options.cluster->AgentCommand(*host_),
            .environment = {{"KVTRAIN_SECRET", ""}},
            .has_input = true};
  }
  child_name_ = spec.argv.front();
  spec.on_line = [this](const std::string& line, bool is_stderr) {
    if (host_ == nullptr) return OnLine(line, is_stderr);
    proto::AgentReport report;
    const std::optional<std::string> before = DecodeAgentLine(line, report);
    if (before != "") OnLine(before.value_or(line), is_stderr);
    if (before) OnAgentReport(report);
  };
  spec.on_exit = [this](int wait_status) { OnExit(wait_status); };
  return spec;
}

// Only the start must arrive. Waiting with any other request would let one host stall the launcher.
void JobProcess::SendToAgent(const proto::AgentRequest& request) const {
  context_.group->WriteInput(child_, EncodeAgentLine(request) + "\n", /*wait=*/request.has_start());
}

void JobProcess::OnAgentReport(const proto::AgentReport& report) {
  if (report.has_started()) pid_ = report.started();
  if (report.has_ended()) wait_status_ = report.ended();
  if (report.has_activity())
    OnActivity({report.activity().bytes_read(), report.activity().stopped()});
  if (report.has_handles_sigterm()) handles_sigterm_ = report.handles_sigterm();
}

void JobProcess::OnLine(std::string line, bool is_stderr) {
  // A worker's script may well print its environment.
  absl::StrReplaceAll(hidden_, &line);
  context_.logs.WriteLine(name_, line);
  if (is_stderr) last_errors_.emplace_back(absl::StripSuffix(line, "\r"));
  if (last_errors_.size() > kLastLines) last_errors_.pop_front();

  absl::string_view text = line;
  if (role_ != proto::ROLE_WORKER && absl::ConsumePrefix(&text, kListeningPrefix)) {
    address_ = std::string(text);
  } else if (absl::ConsumePrefix(&text, kWarningPrefix)) {
    if (context_.shown_warnings.emplace(text).second) PrintWarning(std::string(text));
  } else if (absl::ConsumePrefix(&text, kErrorPrefix)) {
    ShowOwnError();
    own_error_ = std::string(text);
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
  if (!own_error_.empty()) PrintWarning(name_ + ": " + own_error_);
}

bool JobProcess::IsShown() const {
  return role_ == proto::ROLE_WORKER && !context_.options.as_one_program;
}

void JobProcess::Inspect() {
  if (!tree_) {
    proto::AgentRequest request;
    request.mutable_inspect();
    return SendToAgent(request);
  }
  tree_->EndIdleWrapper();
  OnActivity(tree_->Sample());
}

void JobProcess::OnActivity(const ProcessTree::Activity& activity) {
  has_read_ |= std::exchange(bytes_read_, activity.bytes_read) != activity.bytes_read;
  stopped_since_ = activity.stopped ? std::min(stopped_since_, Clock::now()) : kNever;
}

// A process without a handler is left alone; it ends later, with its whole group.
void JobProcess::Terminate(pid_t program) {
  handles_sigterm_ = tree_ ? tree_->Terminate(program) : started();
  if (tree_) return;
  proto::AgentRequest request;
  request.mutable_terminate()->set_program(program);
  SendToAgent(request);
}

void JobProcess::Kill(const std::string& cause) {
  if (ended_ || !kill_cause_.empty()) return;
  kill_cause_ = cause;
  // srun ends its step on SIGTERM, and could not if it were killed.
  const bool is_srun = host_ != nullptr && context_.options.cluster->kind == Cluster::Kind::kSlurm;
  context_.group->Signal(child_, is_srun ? SIGTERM : SIGKILL);
}

void JobProcess::Release() {
  if (ended_) return;
  if (host_ != nullptr && started()) return context_.group->CloseInput(child_);
  // Servers and the scheduler would defer a SIGTERM, so they are killed.
  if (host_ != nullptr || role_ != proto::ROLE_WORKER) Kill("was no longer needed");
}

void JobProcess::SendHeartbeat() const {
  if (!ended_ && host_ != nullptr) SendToAgent({});
}

std::optional<int> JobProcess::exit_status() const {
  if (!wait_status_ || !WIFEXITED(*wait_status_)) return std::nullopt;
  return WEXITSTATUS(*wait_status_);
}

bool JobProcess::was_killed() const {
  return !wait_status_ || (WIFSIGNALED(*wait_status_) && WTERMSIG(*wait_status_) == SIGKILL);
}

bool JobProcess::died_of_sigterm() const {
  return wait_status_ && WIFSIGNALED(*wait_status_) && WTERMSIG(*wait_status_) == SIGTERM;
}

std::string JobProcess::Cause() const {
  if (!kill_cause_.empty()) return kill_cause_;
  if (wait_status_) return DescribeExit(*wait_status_);
  const std::string how = absl::StrCat(child_name_, " ", DescribeExit(child_status_));
  if (started()) return "was cut off: " + how;
  // An agent exits with this status only if it does not accept its command line.
  const bool refused = WIFEXITED(child_status_) && WEXITSTATUS(child_status_) == kExitBadInput;
  return absl::StrCat("could not be started: ", how,
                      refused ? "; check that the host has this version of kvtrain" : "");
}

std::string JobProcess::DescribeEnd() const {
  if (host_ == nullptr) return absl::StrCat(name_, " (pid ", pid_, ") ", Cause());
  if (!started()) return absl::StrCat(name_, " (on ", host_->name, ") ", Cause());
  return absl::StrCat(name_, " (pid ", pid_, " on ", host_->name, ") ", Cause());
}

absl::Status JobProcess::AsError() const {
  const absl::StatusCode code = exit_status() == kExitBadInput ? absl::StatusCode::kInvalidArgument
                                                               : absl::StatusCode::kAborted;
  if (exit_status() && !own_error_.empty()) return {code, own_error_};
  std::string message = DescribeEnd();
  // A cluster's output is long, so lines that were already shown are repeated.
  if ((!IsShown() || host_ != nullptr) && !last_errors_.empty()) {
    absl::StrAppend(&message, "; its last lines:\n  ", absl::StrJoin(last_errors_, "\n  "));
  }
  return {code, message};
}

}  // namespace kvtrain

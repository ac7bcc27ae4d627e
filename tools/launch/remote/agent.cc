#include "tools/launch/remote/agent.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <thread>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/blob/revalidate.h"
#include "kvstore/job/environment.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/poll.h"
#include "kvstore/wire/limits.h"
#include "tools/cli/console.h"
#include "tools/launch/remote/agent_protocol.h"
#include "tools/process/cores.h"
#include "tools/process/process_group.h"
#include "tools/process/process_tree.h"

namespace kvtrain {
namespace {

// A network file system may take a moment to show a new file.
constexpr Duration kTokenTimeout = std::chrono::seconds(5);
constexpr unsigned kStartTimeoutSeconds = 60;

using AgentStart = proto::AgentRequest::Start;

void SendReport(const proto::AgentReport& report) { PrintLineTo(stderr, EncodeAgentLine(report)); }

class AgentInput {
 public:
  static zmq::pollitem_t PollItem() { return {nullptr, STDIN_FILENO, ZMQ_POLLIN, 0}; }

  // Waits for more bytes. Returns false at the end of the input.
  bool Read() {
    std::array<char, 4096> bytes{};
    const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
    if (count > 0) pending_.append(bytes.data(), count);
    return count > 0;
  }

  // The next request whose line has been read whole. Other lines are skipped.
  std::optional<proto::AgentRequest> Take() {
    for (size_t end = 0; (end = pending_.find('\n')) != std::string::npos;) {
      proto::AgentRequest request;
      const bool is_request = DecodeAgentLine(pending_.substr(0, end), request).has_value();
      pending_.erase(0, end + 1);
      if (is_request) return request;
    }
    return std::nullopt;
  }

 private:
  std::string pending_;
};

absl::StatusOr<AgentStart> ReadStartRequest(AgentInput& input) {
  std::optional<proto::AgentRequest> request;
  while (!request && input.Read()) request = input.Take();
  if (request && !request->start().argv().empty()) return request->start();
  return Invalid(
      "the agent got no command from `kvtrain launch`; check that no login script reads ",
      "the standard input");
}

absl::Status CheckSharedFolder(const AgentStart& start) {
  if (start.token_file().empty()) return absl::OkStatus();
  const std::string other = absl::StrCat(
      "the job's folder ", std::filesystem::path(start.token_file()).parent_path().string(),
      " is not the one that the launcher sees; ");
  if (blob::IsRemote(start.token_file())) {
    const absl::StatusOr<std::string> token = blob::Read(start.token_file());
    if (!token.ok() && !absl::IsNotFound(token.status())) return token.status();
    if (token.ok() && *token == start.token()) return absl::OkStatus();
    return Invalid(other, "check this host's AWS settings");
  }
  for (const Time deadline = Clock::now() + kTokenTimeout; Clock::now() < deadline;) {
    if (blob::Read(start.token_file()).value_or("") == start.token()) return absl::OkStatus();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return Invalid(other, "put it on a shared file system, or on s3://");
}

absl::Status EnterEnvironment(const AgentStart& start) {
  blob::Revalidate(start.working_folder());
  std::error_code error;
  std::filesystem::current_path(start.working_folder(), error);
  if (error) {
    return Invalid("cannot enter ", start.working_folder(), ": ", error.message(),
                   "; use a shared file system, or --sync-dst-dir");
  }
  // The variables are set in this process too, so that the command is looked up in their PATH.
  for (const AgentStart::Variable& variable : start.environment()) {
    setenv(variable.name().c_str(), variable.value().c_str(), 1);
  }
  setenv("PWD", std::filesystem::current_path().c_str(), 1);
  KVTRAIN_ASSIGN(const Environment settings, ReadEnvironment());
  if (settings.local_workers) {
    setenv("OMP_NUM_THREADS", absl::StrCat(CoresPerWorker(*settings.local_workers)).c_str(), 0);
  }
  return absl::OkStatus();
}

void HandleRequest(const proto::AgentRequest& request, ProcessTree& tree) {
  proto::AgentReport report;
  if (request.has_inspect()) {
    tree.EndIdleWrapper();
    const ProcessTree::Activity activity = tree.Sample();
    report.mutable_activity()->set_bytes_read(activity.bytes_read);
    report.mutable_activity()->set_stopped(activity.stopped);
  } else if (request.has_terminate()) {
    report.set_handles_sigterm(tree.Terminate(request.terminate().program()));
  } else {
    return;
  }
  SendReport(report);
}

// Returns the process's wait status, or nothing if the launcher closed the input first.
absl::StatusOr<std::optional<int>> RunProcess(const AgentStart& start, AgentInput& input) {
  KVTRAIN_TRY(EnterEnvironment(start));
  KVTRAIN_TRY(CheckSharedFolder(start));
  KVTRAIN_ASSIGN(const std::unique_ptr<ProcessGroup> group, ProcessGroup::Create());
  std::optional<int> ended;
  KVTRAIN_ASSIGN(const pid_t pid,
                 group->Spawn({.argv = {start.argv().begin(), start.argv().end()},
                               .on_line =
                                   [](const std::string& line, bool is_stderr) {
                                     PrintLineTo(is_stderr ? stderr : stdout, line);
                                   },
                               .on_exit = [&](int wait_status) { ended = wait_status; }}));
  proto::AgentReport report;
  report.set_started(pid);
  SendReport(report);
  // The alarm kills this process even while it is stuck in a write, and the group goes with it.
  alarm(start.timeout_seconds());
  for (ProcessTree tree(pid);;) {
    group->ProcessEvents(kNever, {AgentInput::PollItem()});
    // The agent ignores SIGTERM, since Slurm sends one to the process too.
    const int signal = group->TakeInterruption();
    if (ended || (signal != 0 && signal != SIGTERM)) break;
    std::array items = {AgentInput::PollItem()};
    Poll(items, Clock::now());
    if (items[0].revents == 0) continue;
    if (!input.Read()) break;
    alarm(start.timeout_seconds());
    while (const std::optional<proto::AgentRequest> request = input.Take())
      HandleRequest(*request, tree);
  }
  if (!start.is_worker()) group->Signal(pid, SIGKILL);
  return ended;
}

absl::StatusOr<std::optional<int>> ReadAndRunCommand() {
  std::signal(SIGALRM, SIG_DFL);
  alarm(kStartTimeoutSeconds);
  AgentInput input;
  KVTRAIN_ASSIGN(const AgentStart start, ReadStartRequest(input));
  return RunProcess(start, input);
}

}  // namespace

absl::Status RunAgent(uint32_t launcher_protocol) {
  if (launcher_protocol != kProtocolVersion) {
    return Invalid("kvtrain on ", HostName(), " has protocol version ", kProtocolVersion,
                   "; only a `kvtrain launch` of the same version can run its agent");
  }
  const absl::StatusOr<std::optional<int>> ended = ReadAndRunCommand();
  proto::AgentReport report;
  if (!ended.ok()) {
    PrintError(Within("on " + HostName(), ended.status()));
    report.set_ended(W_EXITCODE(ExitStatusOf(ended.status()), 0));
  } else if (*ended) {
    report.set_ended(**ended);
  }
  if (report.has_ended()) SendReport(report);
  // The agent itself succeeds, or srun and mpirun would add error messages of their own.
  return absl::OkStatus();
}

}  // namespace kvtrain

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "proto/agent.pb.h"
#include "tools/launch/job_logs.h"
#include "tools/launch/role_spec.h"
#include "tools/process/process_group.h"
#include "tools/process/process_tree.h"

namespace kvtrain {

// One process of a job, here or on another host: its output, and how it ended.
class JobProcess {
 public:
  // What a job's processes share. It must outlive them, and they must outlive the group's last
  // ProcessEvents.
  struct Context {
    const LaunchOptions& options;
    const JobFolderLock& folder_lock;
    JobLogs logs;
    std::unique_ptr<ProcessGroup> group;
    std::set<std::string> shown_warnings;
  };

  static absl::StatusOr<std::unique_ptr<JobProcess>> Start(const RoleSpec& role, Context& context);

  // As in "server 1".
  const std::string& name() const { return name_; }
  // The address at which a scheduler or server listens, once it has printed it.
  const std::string& address() const { return address_; }
  // False while its host is still being reached.
  bool started() const { return pid_ != 0; }
  bool ended() const { return ended_; }
  // The pid on the process's own host.
  pid_t pid() const { return pid_; }

  // Updates stopped_since() and TakeHasRead(). For a process on another host, they change a moment
  // later.
  void Inspect();
  // Since when the process has been seen stopped by a signal, or kNever.
  Time stopped_since() const { return stopped_since_; }
  // Whether the process has been seen to read anything since the last call.
  bool TakeHasRead() { return std::exchange(has_read_, false); }

  // Calls ProcessTree::Terminate on the process's host, and sets handles_sigterm() to the result.
  void Terminate(pid_t program);
  bool handles_sigterm() const { return handles_sigterm_; }
  // Kills the process. Cause() then returns `cause`, as in "has been silent for 10 s".
  void Kill(const std::string& cause);
  // Makes a process that is no longer needed exit soon.
  void Release();
  // Tells a remote process's agent that the launcher is alive.
  void SendHeartbeat() const;

  // The rest are for a process that has ended. There is no exit status if it did not exit by
  // itself.
  std::optional<int> exit_status() const;
  // Whether it got SIGKILL or its host was cut off, so that its program is not at fault.
  bool was_killed() const;
  bool died_of_sigterm() const;
  // As in "was ended by signal 9 (Killed)".
  std::string Cause() const;
  // The name, the pid and the cause, as in "worker 1 (pid 3) exited with status 1".
  std::string DescribeEnd() const;
  // The error that the process printed, or else DescribeEnd() with its last lines of output.
  absl::Status AsError() const;
  // Prints the process's own error as a warning, for a failure that will not be the job's.
  void ShowOwnError() const;

 private:
  JobProcess(const RoleSpec& role, Context& context);

  ProcessSpec ToProcessSpec(const RoleSpec& role);
  void SendToAgent(const proto::AgentRequest& request) const;
  void OnAgentReport(const proto::AgentReport& report);
  void OnLine(std::string line, bool is_stderr);
  void OnExit(int wait_status);
  void OnActivity(const ProcessTree::Activity& activity);
  bool IsShown() const;

  Context& context_;
  const proto::Role role_;
  const Host* const host_;
  const std::string name_;
  // The process itself, or the ssh, srun or mpirun that reaches it.
  pid_t child_ = 0;
  std::string child_name_;
  int child_status_ = 0;
  pid_t pid_ = 0;
  // Set while the process runs, if it is on this host.
  std::optional<ProcessTree> tree_;
  uint64_t bytes_read_ = 0;
  bool has_read_ = false;
  Time stopped_since_ = kNever;
  std::optional<int> wait_status_;
  bool ended_ = false;
  bool handles_sigterm_ = true;
  std::string kill_cause_;
  std::string address_;
  // Pairs of a secret and what stands for it in the output.
  std::vector<std::pair<std::string, std::string>> hidden_;
  std::deque<std::string> last_errors_;
  // The last error that a kvtrain command printed. It is held back, since one failure makes every
  // process print an error.
  std::string own_error_;
};

}  // namespace kvtrain

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "kvstore/blob/output_file.h"
#include "tools/launch/role_spec.h"
#include "tools/process/process_group.h"
#include "tools/process/process_tree.h"

namespace kvtrain {

// One process of a job, here or on another host: its output, and how it ended.
class JobProcess {
 public:
  // What a job's processes share. It must outlive them, and they the group's last Pump.
  struct Context {
    const LaunchOptions& options;
    const FolderClaim& claim;
    std::unique_ptr<ProcessGroup> group;
    std::set<std::string> shown_warnings;
  };

  static absl::StatusOr<std::unique_ptr<JobProcess>> Start(const RoleSpec& task, Context& context);

  // As in "server 1".
  const std::string& name() const { return name_; }
  // Where it listens, once it has said so.
  const std::string& address() const { return address_; }
  // False while its host is still being reached.
  bool started() const { return pid_ != 0; }
  bool ended() const { return ended_; }
  // On its own host.
  pid_t pid() const { return pid_; }

  // Brings the next two up to date; for a process on another host, a moment later.
  void Inspect();
  // Since when it has been seen stopped by a signal, or kNever.
  Time stopped_since() const { return stopped_since_; }
  // Whether it has been seen to read anything since the last call.
  bool TakeHasRead() { return std::exchange(has_read_, false); }

  // As ProcessTree::Terminate. If there is no handler, heeds() turns false.
  void Terminate(pid_t program);
  bool heeds() const { return heeds_; }
  // `cause` then stands for how it ended, as in "has been silent for 10 s".
  void Kill(const std::string& cause);
  // Makes a process that is not wanted any more end soon.
  void Release();
  // Tells a remote process's agent that the launcher is alive.
  void Reassure() const;

  // These are for one that has ended. The status is unset if it did not exit by itself.
  std::optional<int> exit_status() const;
  // It was killed outright or cut off, through no fault of its program.
  bool vanished() const;
  // As in "was ended by signal 9 (Killed)".
  std::string Cause() const;
  // Its name, its id and the cause.
  std::string ExitReport() const;
  // Its own account of its failure, or else the exit report with its last lines.
  absl::Status Explain() const;
  // Prints its own account as a warning, for an error that will not be the job's.
  void ShowOwnError() const;

 private:
  JobProcess(const RoleSpec& task, Context& context);

  ProcessSpec Describe(const RoleSpec& task);
  void OnLine(const std::string& line, bool is_stderr);
  bool OnAgentLine(const std::string& line);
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
  // Set while it runs on this host.
  std::optional<ProcessTree> tree_;
  uint64_t bytes_read_ = 0;
  bool has_read_ = false;
  Time stopped_since_ = kNever;
  std::optional<int> wait_status_;
  bool ended_ = false;
  bool heeds_ = true;
  std::string killed_for_;
  std::string address_;
  std::optional<OutputFile> log_;
  std::deque<std::string> last_errors_;
  // The error that a kvtrain command gave. It is held back, since every process may give one.
  std::string own_account_;
};

}  // namespace kvtrain

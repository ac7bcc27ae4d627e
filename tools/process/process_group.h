#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"

namespace kvtrain {

struct ProcessSpec {
  std::vector<std::string> argv;
  // Added to this process's environment.
  std::map<std::string, std::string> environment;
  // If false, the child's standard output goes to on_line, as its standard error always does.
  bool shares_stdout = false;
  // If true, the child's standard input comes from WriteInput, and otherwise from /dev/null.
  bool has_input = false;
  std::function<void(const std::string& line, bool is_stderr)> on_line;
  // Called after the child's last line, with the status that waitpid gave.
  std::function<void(int wait_status)> on_exit;
};

// Child processes that cannot outlive this one, even if it is killed: they share a process group
// with a watchdog, which kills the group when its pipe from this process closes.
//
// It takes over SIGINT, SIGTERM, SIGCHLD and, unless that is ignored as under nohup, SIGHUP, and it
// passes on Ctrl-Z. So any other threads of the process must block those signals.
class ProcessGroup {
 public:
  static absl::StatusOr<std::unique_ptr<ProcessGroup>> Create();
  ~ProcessGroup();

  // Sends SIGTERM to the remaining children, and soon kills them. No more callbacks are made. The
  // destructor calls it too.
  void End();

  absl::StatusOr<pid_t> Spawn(ProcessSpec spec);

  // These do nothing once the child has exited.
  void Signal(pid_t child, int signal) const;
  // Without `wait`, the text is dropped if the child is not reading.
  void WriteInput(pid_t child, const std::string& text, bool wait = false) const;
  void CloseInput(pid_t child);

  // Waits for a child's output or exit, a signal, one of `others` or the deadline, and then makes
  // the callbacks that are due.
  void ProcessEvents(Time deadline, const std::vector<zmq::pollitem_t>& others = {});

  size_t running() const { return children_.size(); }
  // The SIGINT, SIGTERM or SIGHUP that has arrived since the last call, or 0.
  int TakeInterruption() { return std::exchange(interruption_, 0); }

 private:
  class Pipe;

  struct Child {
    ProcessSpec spec;
    std::vector<std::unique_ptr<Pipe>> pipes;
    int input = -1;
  };

  ProcessGroup() = default;
  void Reap();

  sigset_t old_mask_{};
  int signals_ = -1;
  int watchdog_pipe_ = -1;
  pid_t watchdog_ = 0;
  int interruption_ = 0;
  std::map<pid_t, Child> children_;
};

// "exited with status 3", or "was ended by signal 9 (Killed)".
std::string DescribeExit(int wait_status);

// The path of this executable.
std::string OwnProgram();

}  // namespace kvtrain

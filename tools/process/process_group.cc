#include "tools/process/process_group.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/transport/poll.h"

namespace kvtrain {
namespace {

constexpr Duration kTerminationGrace = std::chrono::seconds(1);
// Output without line ends is passed on in pieces of this size.
constexpr size_t kMaxLineBytes = 64 << 10;
constexpr const char* kWatchdogScript = "trap '' HUP INT TERM TSTP; read -r _; kill -KILL 0";

absl::Status SystemError(const char* what) {
  return absl::InternalError(absl::StrCat("cannot make ", what, ": ", std::strerror(errno)));
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

// `streams` maps the child's descriptors to this process's. Group 0 starts a new group.
absl::StatusOr<pid_t> StartProcess(const ProcessSpec& spec, const std::map<int, int>& streams,
                                   pid_t group, const sigset_t& mask) {
  std::vector<std::string> argv = spec.argv;
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!spec.environment.contains(name)) environment.emplace_back(*entry);
  }
  for (const auto& [name, value] : spec.environment) {
    environment.push_back(absl::StrCat(name, "=", value));
  }

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const auto& [theirs, ours] : streams)
    posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setsigmask(&attributes, &mask);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv[0].c_str(), &actions, &attributes,
                                 Pointers(argv).data(), Pointers(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return Invalid("cannot run ", Quoted(argv[0]), ": ", std::strerror(error));
  return pid;
}

}  // namespace

// The reading end of one of a child's outputs.
class ProcessGroup::Pipe {
 public:
  Pipe(int fd, bool is_stderr) : fd_(fd), is_stderr_(is_stderr) { fcntl(fd, F_SETFL, O_NONBLOCK); }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() { close(fd_); }

  int fd() const { return fd_; }
  bool open() const { return open_; }

  // Takes as much as a pipe holds. With `last`, an unfinished line is delivered too.
  void Read(const ProcessSpec& spec, bool last) {
    std::array<char, kMaxLineBytes> bytes{};
    const ssize_t count = read(fd_, bytes.data(), bytes.size());
    if (count == 0) open_ = false;
    for (ssize_t i = 0; i < count; ++i) {
      if (bytes[i] != '\n') line_ += bytes[i];
      if (bytes[i] == '\n' || line_.size() == kMaxLineBytes) Deliver(spec);
    }
    if (last && !line_.empty()) Deliver(spec);
  }

 private:
  void Deliver(const ProcessSpec& spec) {
    if (spec.on_line) spec.on_line(line_, is_stderr_);
    line_.clear();
  }

  const int fd_;
  const bool is_stderr_;
  bool open_ = true;
  std::string line_;
};

absl::StatusOr<std::unique_ptr<ProcessGroup>> ProcessGroup::Create() {
  std::unique_ptr<ProcessGroup> group(new ProcessGroup);
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : {SIGINT, SIGTERM, SIGTSTP, SIGCHLD}) sigaddset(&taken, signal);
  struct sigaction on_hangup {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&taken, SIGHUP);
  sigprocmask(SIG_BLOCK, &taken, &group->old_mask_);
  // If SIGCHLD were ignored, children would leave no exit status.
  std::signal(SIGCHLD, SIG_DFL);
  // The group is in the terminal's background. If touching the terminal stopped it, no process
  // would be left to time out. The children inherit this.
  std::signal(SIGTTOU, SIG_IGN);
  std::signal(SIGTTIN, SIG_IGN);
  group->signals_ = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);

  std::array<int, 2> ends{};
  if (group->signals_ < 0 || pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("a pipe");
  group->watchdog_pipe_ = ends[1];
  const absl::Cleanup close_theirs = [&] { close(ends[0]); };
  KVTRAIN_ASSIGN(group->watchdog_, StartProcess({{"/bin/sh", "-c", kWatchdogScript}},
                                                {{STDIN_FILENO, ends[0]}}, 0, taken));
  return group;
}

ProcessGroup::~ProcessGroup() {
  End();
  close(watchdog_pipe_);
  close(signals_);
  sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
}

void ProcessGroup::End() {
  for (auto& [pid, child] : children_) child.spec = {};
  // The watchdog is reaped last, so the group's id cannot have passed to anyone else.
  if (watchdog_ != 0) {
    kill(-watchdog_, SIGTERM);
    kill(-watchdog_, SIGCONT);
    const Time deadline = Clock::now() + kTerminationGrace;
    while (running() > 0 && Clock::now() < deadline) ProcessEvents(deadline);
    kill(-watchdog_, SIGKILL);
    for (const auto& [pid, child] : children_) {
      // It may have left the group.
      kill(pid, SIGKILL);
      waitpid(pid, nullptr, 0);
      CloseInput(pid);
    }
    children_.clear();
    waitpid(std::exchange(watchdog_, 0), nullptr, 0);
  }
}

absl::StatusOr<pid_t> ProcessGroup::Spawn(ProcessSpec spec) {
  Child child{std::move(spec)};
  std::map<int, int> streams;
  const absl::Cleanup close_theirs = [&] {
    for (const auto& [theirs, ours] : streams) close(ours);
  };
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (stream == STDOUT_FILENO && child.spec.shares_stdout) continue;
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("a pipe");
    child.pipes.push_back(std::make_unique<Pipe>(ends[0], stream == STDERR_FILENO));
    streams[stream] = ends[1];
  }
  if (child.spec.has_input) {
    // Unlike a pipe, a socket can be written to without the risk of SIGPIPE.
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return SystemError("a socket");
    }
    child.input = ends[0];
    streams[STDIN_FILENO] = ends[1];
  }
  absl::StatusOr<pid_t> pid = StartProcess(child.spec, streams, watchdog_, old_mask_);
  if (pid.ok()) {
    children_.emplace(*pid, std::move(child));
  } else if (child.input >= 0) {
    close(child.input);
  }
  return pid;
}

void ProcessGroup::Signal(pid_t child, int signal) const {
  if (children_.contains(child)) kill(child, signal);
}

void ProcessGroup::WriteInput(pid_t child, const std::string& text, bool wait) const {
  const auto found = children_.find(child);
  if (found == children_.end() || found->second.input < 0) return;
  send(found->second.input, text.data(), text.size(), MSG_NOSIGNAL | (wait ? 0 : MSG_DONTWAIT));
}

void ProcessGroup::CloseInput(pid_t child) {
  const auto found = children_.find(child);
  if (found == children_.end() || found->second.input < 0) return;
  close(std::exchange(found->second.input, -1));
}

void ProcessGroup::ProcessEvents(Time deadline, const std::vector<zmq::pollitem_t>& others) {
  std::vector<zmq::pollitem_t> items = {{nullptr, signals_, ZMQ_POLLIN, 0}};
  std::vector<std::pair<const Child*, Pipe*>> sources;
  for (const auto& [pid, child] : children_) {
    for (const std::unique_ptr<Pipe>& pipe : child.pipes) {
      if (!pipe->open()) continue;
      items.push_back({nullptr, pipe->fd(), ZMQ_POLLIN, 0});
      sources.emplace_back(&child, pipe.get());
    }
  }
  items.insert(items.end(), others.begin(), others.end());
  Poll(items, deadline);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (items[i + 1].revents != 0) sources[i].second->Read(sources[i].first->spec, /*last=*/false);
  }
  signalfd_siginfo signal{};
  while (read(signals_, &signal, sizeof(signal)) == sizeof(signal)) {
    if (signal.ssi_signo == SIGCHLD) {
      Reap();
    } else if (signal.ssi_signo == SIGTSTP) {
      kill(-watchdog_, SIGTSTP);
      std::raise(SIGSTOP);
      kill(-watchdog_, SIGCONT);
    } else {
      interruption_ = static_cast<int>(signal.ssi_signo);
    }
  }
}

void ProcessGroup::Reap() {
  for (auto it = children_.begin(); it != children_.end();) {
    int wait_status = 0;
    if (waitpid(it->first, &wait_status, WNOHANG) != it->first) {
      ++it;
      continue;
    }
    const Child& child = it->second;
    for (const std::unique_ptr<Pipe>& pipe : child.pipes) pipe->Read(child.spec, /*last=*/true);
    if (child.spec.on_exit) child.spec.on_exit(wait_status);
    CloseInput(it->first);
    it = children_.erase(it);
  }
}

std::string DescribeExit(int wait_status) {
  if (WIFEXITED(wait_status)) return absl::StrCat("exited with status ", WEXITSTATUS(wait_status));
  return absl::StrCat("was ended by signal ", WTERMSIG(wait_status), " (",
                      strsignal(WTERMSIG(wait_status)), ")");
}

std::string OwnProgram() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace kvtrain

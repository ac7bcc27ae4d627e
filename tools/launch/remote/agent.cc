#include "tools/launch/remote/agent.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/poll.h"
#include "tools/cli/console.h"
#include "tools/process/cores.h"
#include "tools/process/process_group.h"
#include "tools/process/process_tree.h"

namespace kvtrain {
namespace {

// A network file system may take a moment to show a new file.
constexpr Duration kTimeForMark = std::chrono::seconds(5);
constexpr unsigned kSecondsForOrders = 60;

void Report(const std::string& line) { PrintLineTo(stderr, line); }

class InputLines {
 public:
  static zmq::pollitem_t PollItem() { return {nullptr, STDIN_FILENO, ZMQ_POLLIN, 0}; }

  // Waits for more. False at the end of the input.
  bool Read() {
    std::array<char, 4096> bytes{};
    const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
    if (count > 0) pending_.append(bytes.data(), count);
    return count > 0;
  }

  // With its line end.
  std::optional<std::string> Take() {
    const size_t end = pending_.find('\n');
    if (end == std::string::npos) return std::nullopt;
    std::string line = pending_.substr(0, end + 1);
    pending_.erase(0, end + 1);
    return line;
  }

 private:
  std::string pending_;
};

absl::StatusOr<AgentOrders> ReadOrders(InputLines& input) {
  AgentOrders orders;
  do {
    while (std::optional<std::string> line = input.Take()) {
      line->pop_back();
      const std::pair<std::string, std::string> order =
          absl::StrSplit(*line, absl::MaxSplits(' ', 1));
      std::string value;
      absl::CUnescape(order.second, &value);
      if (order.first == "argument") orders.argv.push_back(value);
      if (order.first == "variable") {
        const std::pair<std::string, std::string> variable =
            absl::StrSplit(value, absl::MaxSplits('=', 1));
        orders.environment.insert(variable);
      }
      if (order.first == "folder") orders.folder = value;
      if (order.first == "mark-file") orders.mark_file = value;
      if (order.first == "mark") orders.mark = value;
      int seconds = 0;
      if (order.first == "start" && absl::SimpleAtoi(value, &seconds) && !orders.argv.empty()) {
        orders.patience = std::chrono::seconds(seconds);
        return orders;
      }
    }
  } while (input.Read());
  return Invalid("the agent got no orders; only `kvtrain launch` runs it");
}

absl::Status CheckSharedFolder(const AgentOrders& orders) {
  if (orders.mark_file.empty()) return absl::OkStatus();
  for (const Time deadline = Clock::now() + kTimeForMark; Clock::now() < deadline;) {
    std::string mark;
    if (std::ifstream(orders.mark_file) >> mark && mark == orders.mark) return absl::OkStatus();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return Invalid("the job's folder ",
                 std::filesystem::path(orders.mark_file).parent_path().string(),
                 " is not the one that the launcher sees; put it on a shared file system");
}

absl::Status Prepare(const AgentOrders& orders) {
  KVTRAIN_TRY(CheckSharedFolder(orders));
  std::error_code error;
  std::filesystem::current_path(orders.folder, error);
  if (error) {
    return Invalid("cannot enter ", orders.folder, ": ", error.message(),
                   "; use a shared file system, or --sync-dst-dir");
  }
  // Set here, and not only for the child, so that PATH also finds the command.
  for (const auto& [name, value] : orders.environment) setenv(name.c_str(), value.c_str(), 1);
  setenv("PWD", std::filesystem::current_path().c_str(), 1);
  KVTRAIN_ASSIGN(const Environment settings, ReadEnvironment());
  if (settings.local_workers) {
    setenv("OMP_NUM_THREADS", absl::StrCat(CoresPerWorker(*settings.local_workers)).c_str(), 0);
  }
  return absl::OkStatus();
}

void Obey(absl::string_view line, ProcessTree& tree) {
  if (line == kAgentInspect) {
    tree.EndIdleWrapper();
    const ProcessTree::Activity activity = tree.Sample();
    Report(activity.stopped ? kAgentStopped : absl::StrCat(kAgentRunning, activity.bytes_read));
  }
  pid_t program = 0;
  if (absl::ConsumePrefix(&line, kAgentTerminate) && absl::SimpleAtoi(line, &program) &&
      !tree.Terminate(program)) {
    Report(kAgentUnheeded);
  }
}

// Returns the process's wait status, or nothing if the launcher has let go of it.
absl::StatusOr<std::optional<int>> Attend(const AgentOrders& orders, InputLines& input) {
  KVTRAIN_TRY(Prepare(orders));
  KVTRAIN_ASSIGN(const std::unique_ptr<ProcessGroup> group, ProcessGroup::Create());
  std::optional<int> ended;
  KVTRAIN_ASSIGN(const pid_t pid,
                 group->Spawn({.argv = orders.argv,
                               .on_line =
                                   [](const std::string& line, bool is_stderr) {
                                     PrintLineTo(is_stderr ? stderr : stdout, line);
                                   },
                               .on_exit = [&](int wait_status) { ended = wait_status; }}));
  Report(absl::StrCat(kAgentStarted, pid));
  // The alarm kills this process even while it is stuck in a write, and the group goes with it.
  const auto patience = static_cast<unsigned>(Seconds(orders.patience));
  alarm(patience);
  for (ProcessTree tree(pid);;) {
    group->Pump(kNever, {InputLines::PollItem()});
    // A SIGTERM is left to the process, which Slurm sends one too.
    const int signal = group->TakeInterruption();
    if (ended || (signal != 0 && signal != SIGTERM)) break;
    std::array items = {InputLines::PollItem()};
    Poll(items, Clock::now());
    if (items[0].revents == 0) continue;
    if (!input.Read()) break;
    alarm(patience);
    while (const std::optional<std::string> line = input.Take()) Obey(*line, tree);
  }
  // Only a worker has anything to do on its way out.
  if (!orders.environment.contains("LOCAL_RANK")) group->Signal(pid, SIGKILL);
  return ended;
}

}  // namespace

std::string AgentOrders::ToText() const {
  std::string text;
  const auto add = [&](const char* word, const std::string& value) {
    absl::StrAppend(&text, word, " ", absl::CEscape(value), "\n");
  };
  for (const std::string& argument : argv) add("argument", argument);
  for (const auto& [name, value] : environment) add("variable", absl::StrCat(name, "=", value));
  add("folder", folder);
  add("mark-file", mark_file);
  add("mark", mark);
  add("start", absl::StrCat(std::chrono::ceil<std::chrono::seconds>(patience).count()));
  return text;
}

absl::Status RunAgent() {
  std::signal(SIGALRM, SIG_DFL);
  alarm(kSecondsForOrders);
  InputLines input;
  KVTRAIN_ASSIGN(const AgentOrders orders, ReadOrders(input));
  const absl::StatusOr<std::optional<int>> ended = Attend(orders, input);
  // The agent itself succeeds, or srun and mpirun would add their own accounts.
  if (!ended.ok()) {
    PrintError(Within("on " + HostName(), ended.status()));
    Report(absl::StrCat(kAgentEnded, W_EXITCODE(ExitStatusOf(ended.status()), 0)));
  } else if (*ended) {
    Report(absl::StrCat(kAgentEnded, **ended));
  }
  return absl::OkStatus();
}

}  // namespace kvtrain

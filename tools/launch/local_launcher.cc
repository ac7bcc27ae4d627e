#include "tools/launch/local_launcher.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <optional>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "kvstore/files/output_file.h"
#include "kvstore/net/address.h"
#include "kvstore/net/sockets.h"
#include "tools/cli/console.h"
#include "tools/launch/ask_scheduler.h"
#include "tools/launch/cores.h"
#include "tools/launch/process_group.h"
#include "worker/report/job_folder.h"

namespace kvtrain {
namespace {

// How long processes get to end by themselves, once the job's outcome is clear.
constexpr Duration kGrace = std::chrono::seconds(1);
constexpr Duration kCheckInterval = std::chrono::milliseconds(250);
constexpr size_t kLastLines = 10;

// For programs that also use torch.distributed, whose rank 0 will listen there.
absl::StatusOr<int> FreePort() {
  zmq::context_t context;
  KVTRAIN_ASSIGN(const Listener listener, Listener::Open(context, {"127.0.0.1:0"}));
  KVTRAIN_ASSIGN(const HostPort address, HostPort::Parse(listener.address()));
  return address.port;
}

class Launcher {
 public:
  explicit Launcher(const LaunchOptions& options) : options_(options) {}
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  ~Launcher() {
    group_.reset();
    // A scheduler that was killed leaves it behind.
    if (!scheduler_.empty()) job_folder::RemoveSchedulerAddress(options_.job_dir);
  }

  absl::Status Run(int& interruption) {
    KVTRAIN_ASSIGN(master_port_, FreePort());
    KVTRAIN_ASSIGN(group_, ProcessGroup::Create());
    KVTRAIN_TRY(Start(proto::ROLE_SCHEDULER, 0));
    PumpUntil(Clock::now() + options_.timeout, [this] { return !scheduler_.empty() || failure_; });
    if (!scheduler_.empty()) {
      for (int rank = 0; rank < options_.shape.servers; ++rank) {
        KVTRAIN_TRY(Start(proto::ROLE_SERVER, rank));
      }
      for (int rank = 0; rank < options_.shape.workers; ++rank) {
        KVTRAIN_TRY(Start(proto::ROLE_WORKER, rank));
      }
      AwaitWorkers();
      // One failure soon brings down other processes, and any of them may be seen to exit first.
      PumpUntil(Clock::now() + kGrace, [this] {
        return group_->running() == 0 || (failure_ && failure_->blame == Blame::kCertain);
      });
    }
    interruption = group_->interruption();
    if (failure_) return failure_->status;
    if (scheduler_.empty()) return absl::DeadlineExceededError("the scheduler did not start");
    return absl::OkStatus();
  }

 private:
  struct Process {
    proto::Role role;
    std::string name;
    pid_t pid = 0;
    std::optional<OutputFile> log;
    std::deque<std::string> last_errors;
    // The error that a kvtrain command gave. It is held back, since every process may give one.
    std::string own_account;
  };

  // How surely an exit is the cause of the job's failure, and not an effect of it.
  enum class Blame : uint8_t { kPossible, kSchedulersAccount, kCertain };

  struct Failure {
    Blame blame;
    absl::Status status;
  };

  template <typename Done>
  void PumpUntil(Time deadline, Done done) {
    while (!done() && group_->interruption() == 0 && Clock::now() < deadline)
      group_->Pump(deadline);
  }

  void AwaitWorkers() {
    const auto ended = [this] {
      return failure_ || std::ssize(finished_) == options_.shape.workers;
    };
    // A command need not use the store. But if one worker does, it waits for those that have gone.
    PumpUntil(kNever, [this] { return failure_ || !finished_.empty(); });
    while (!ended() && group_->interruption() == 0) {
      const absl::StatusOr<proto::StatusReport> job = AskScheduler(scheduler_, kCheckInterval);
      if (job.ok() && job->phase() != proto::PHASE_STARTING) break;
      if (job.ok() && job->nodes().rbegin()->node().role() == proto::ROLE_WORKER) {
        failure_ = {Blame::kCertain,
                    absl::AbortedError(finished_.front() + " exited without joining the job")};
      }
      PumpUntil(Clock::now() + kCheckInterval, ended);
    }
    PumpUntil(kNever, ended);
  }

  absl::Status Start(proto::Role role, int rank) {
    const bool alone = role == proto::ROLE_SCHEDULER;
    Process& process = processes_.emplace_back(
        Process{role, alone ? "scheduler" : absl::StrCat(RoleName(role), " ", rank)});
    if (!options_.job_dir.empty()) {
      const std::string file =
          absl::StrCat(RoleName(role), alone ? "" : absl::StrCat("-", rank), ".log");
      KVTRAIN_ASSIGN(process.log, OutputFile::Open(std::filesystem::path(options_.job_dir) /
                                                       job_folder::kLogs / file,
                                                   OutputFile::Mode::kAppend));
    }
    ProcessSpec spec = Describe(role, rank);
    spec.on_line = [this, &process](const std::string& line, bool is_stderr) {
      OnLine(process, line, is_stderr);
    };
    spec.on_exit = [this, &process](int wait_status) { OnExit(process, wait_status); };
    KVTRAIN_ASSIGN(process.pid, group_->Spawn(std::move(spec)));
    return absl::OkStatus();
  }

  ProcessSpec Describe(proto::Role role, int rank) const {
    const std::string workers = absl::StrCat(options_.shape.workers);
    ProcessSpec spec;
    if (role == proto::ROLE_WORKER) {
      spec.argv = options_.command;
      spec.shares_stdout = options_.as_one_program && rank == 0;
      spec.environment = options_.worker_environment;
      spec.environment.insert({{"RANK", absl::StrCat(rank)},
                               {"LOCAL_RANK", absl::StrCat(rank)},
                               {"WORLD_SIZE", workers},
                               {"LOCAL_WORLD_SIZE", workers},
                               {"MASTER_ADDR", "127.0.0.1"},
                               {"MASTER_PORT", absl::StrCat(master_port_)}});
      if (std::getenv("OMP_NUM_THREADS") == nullptr) {
        spec.environment.emplace("OMP_NUM_THREADS",
                                 absl::StrCat(CoresPerWorker(options_.shape.workers)));
      }
    } else {
      spec.argv = {OwnProgram(), RoleName(role), "--port=0"};
      const bool is_server = role == proto::ROLE_SERVER;
      spec.environment = is_server ? options_.server_environment : options_.scheduler_environment;
      if (is_server) {
        spec.argv.insert(spec.argv.end(), options_.server_flags.begin(),
                         options_.server_flags.end());
      } else {
        spec.argv.push_back(absl::StrCat("--partitions=", options_.shape.partitions));
        spec.argv.push_back(absl::StrCat("--replicas=", options_.shape.replicas));
        spec.argv.push_back(absl::StrCat("--min-workers=", options_.shape.least_workers()));
        spec.argv.push_back(absl::StrCat("--max-restarts=", options_.shape.max_restarts));
      }
    }
    spec.environment.insert({{"KVTRAIN_SCHEDULER", scheduler_},
                             {"KVTRAIN_RANK", absl::StrCat(rank)},
                             {"KVTRAIN_NUM_WORKERS", workers},
                             {"KVTRAIN_NUM_SERVERS", absl::StrCat(options_.shape.servers)},
                             {"KVTRAIN_JOB_DIR", options_.job_dir},
                             {"KVTRAIN_TIMEOUT", absl::StrCat(Seconds(options_.timeout))}});
    return spec;
  }

  void OnLine(Process& process, const std::string& line, bool is_stderr) {
    if (process.log) {
      if (const absl::Status logged = process.log->Write(line + "\n"); !logged.ok()) {
        PrintWarning(std::string(logged.message()));
        process.log.reset();
      }
    }
    if (is_stderr) process.last_errors.push_back(line);
    if (process.last_errors.size() > kLastLines) process.last_errors.pop_front();

    absl::string_view text = line;
    if (process.role == proto::ROLE_SCHEDULER && absl::ConsumePrefix(&text, kListeningPrefix)) {
      scheduler_ = std::string(text);
    } else if (absl::ConsumePrefix(&text, kWarningPrefix)) {
      if (warnings_.emplace(text).second) PrintWarning(std::string(text));
    } else if (absl::ConsumePrefix(&text, kErrorPrefix)) {
      ShowSurvivedError(process);
      process.own_account = std::string(text);
    } else if (IsShown(process)) {
      FILE* out = is_stderr ? stderr : stdout;
      const std::string prefixed = absl::StrCat("[", process.name, "] ", line, "\n");
      std::fwrite(prefixed.data(), 1, prefixed.size(), out);
      std::fflush(out);
    }
  }

  // For an error that turned out not to be the process's last word.
  static void ShowSurvivedError(const Process& process) {
    if (!process.own_account.empty()) PrintWarning(process.name + ": " + process.own_account);
  }

  bool IsShown(const Process& process) const {
    return process.role == proto::ROLE_WORKER && !options_.as_one_program;
  }

  void OnExit(const Process& process, int wait_status) {
    if (wait_status == 0) {
      ShowSurvivedError(process);
      if (process.role == proto::ROLE_WORKER) finished_.push_back(process.name);
      return;
    }
    Failure failure{Blame::kCertain, Explain(process, wait_status)};
    if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == 1) {
      failure.blame =
          process.role == proto::ROLE_SCHEDULER ? Blame::kSchedulersAccount : Blame::kPossible;
    }
    if (!failure_ || failure.blame > failure_->blame) failure_ = std::move(failure);
  }

  absl::Status Explain(const Process& process, int wait_status) const {
    const bool exited = WIFEXITED(wait_status);
    const absl::StatusCode code = exited && WEXITSTATUS(wait_status) == kExitBadInput
                                      ? absl::StatusCode::kInvalidArgument
                                      : absl::StatusCode::kAborted;
    if (exited && !process.own_account.empty()) return {code, process.own_account};
    std::string message =
        absl::StrCat(process.name, " (pid ", process.pid, ") ",
                     exited ? absl::StrCat("exited with status ", WEXITSTATUS(wait_status))
                            : absl::StrCat("was ended by signal ", WTERMSIG(wait_status), " (",
                                           strsignal(WTERMSIG(wait_status)), ")"));
    if (!IsShown(process) && !process.last_errors.empty()) {
      absl::StrAppend(&message, "; its last lines:\n  ",
                      absl::StrJoin(process.last_errors, "\n  "));
    }
    return {code, message};
  }

  const LaunchOptions& options_;
  int master_port_ = 0;
  std::string scheduler_;
  std::deque<Process> processes_;
  // The names of the workers that have exited with 0.
  std::vector<std::string> finished_;
  std::optional<Failure> failure_;
  std::set<std::string> warnings_;
  std::unique_ptr<ProcessGroup> group_;
};

}  // namespace

absl::Status LaunchLocally(const LaunchOptions& options) {
  int interruption = 0;
  absl::Status status = Launcher(options).Run(interruption);
  if (interruption == 0) return status;
  std::raise(interruption);
  return absl::CancelledError("the job was interrupted");
}

std::string OwnProgram() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace kvtrain

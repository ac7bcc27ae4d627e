#include "tests/support/counting_job.h"

#include <algorithm>
#include <csignal>
#include <optional>

namespace kvtrain {

CountingJob::CountingJob(const Args& flags, const std::string& prelude)
    : launcher_(Args{"launch", "-n", "2", "--job-dir", folder()} + flags +
                Args{"--", "sh", "-c", prelude + "\nexec \"$0\" 1 \"$1/gate\"",
                     KVTRAIN_COUNTING_WORKER, pad_.Path("")}) {}

nlohmann::json CountingJob::Status() const {
  nlohmann::json status;
  EXPECT_TRUE(Eventually([&] { return !(status = TryStatus()).is_null(); }));
  return status;
}

nlohmann::json CountingJob::TryStatus() const {
  Program status({"status", "--job-dir", folder(), "--json", "--timeout=1"});
  return status.Wait() == 0 ? nlohmann::json::parse(status.out()) : nlohmann::json();
}

pid_t CountingJob::AwaitProgress(const std::string& role, int rank, pid_t not_pid) {
  pid_t pid = 0;
  std::optional<uint64_t> first_step;
  const bool progressed = Eventually([&] {
    if (launcher_.Wait(20ms) >= 0) return true;
    const nlohmann::json status = TryStatus();
    if (status.is_null() || status["phase"] != "running" || status["exposed_partitions"] != 0) {
      return false;
    }
    uint64_t step = 0;
    for (const nlohmann::json& node : status["nodes"]) {
      if (node["alive"] != true) continue;
      if (node["role"] == role && node["rank"] == rank && node["pid"] != not_pid) pid = node["pid"];
      // A new worker's steps are its own, and show that it has been admitted.
      if (node["role"] == "worker" && (role != "worker" || node["rank"] == rank)) {
        step = std::max<uint64_t>(step, node["step"]);
      }
    }
    if (pid != 0 && !first_step) first_step = step;
    return first_step && step > *first_step;
  });
  EXPECT_TRUE(progressed && launcher_.Wait(0s) < 0) << role << " " << rank << "\n"
                                                    << TryStatus() << "\n"
                                                    << launcher_.err();
  return pid;
}

pid_t CountingJob::Signal(const std::string& role, int rank, int signal) {
  const pid_t pid = AwaitProgress(role, rank);
  const std::vector<pid_t> family = launcher_.Family();
  if (std::ranges::count(family, pid) != 1) {
    ADD_FAILURE() << role << " " << rank << " is not running";
  } else if (signal == SIGSTOP) {
    Freeze(pid);
  } else {
    EXPECT_EQ(kill(pid, signal), 0);
  }
  return pid;
}

bool CountingJob::AwaitWarning(const std::string& text) const {
  return Eventually([&] { return absl::StrContains(launcher_.err(), text); });
}

int CountingJob::Finish() {
  pad_.Write("gate", "");
  return launcher_.Wait(60s);
}

}  // namespace kvtrain

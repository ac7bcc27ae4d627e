#include "tests/support/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace kvtrain {

Args operator+(Args first, const Args& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool Eventually(const std::function<bool()>& condition, Duration timeout) {
  for (const Time deadline = Clock::now() + timeout; !condition();) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

Program::Program(const Args& args, const std::string& terminal, const Args& variables)
    : mark_("KVTRAIN_TEST_MARK=" + pad_.Path("")) {
  Args words = Args{"env", "--default-signal=INT,PIPE", "-C", pad_.Path(""), mark_, "TERM=xterm"} +
               variables + Args{KVTRAIN_PROGRAM} + args;
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  const std::string out = terminal.empty() ? pad_.Path("out") : terminal;
  const std::string err = pad_.Path("err");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, out.c_str(), O_WRONLY | O_CREAT | O_NOCTTY, 0600);
  posix_spawn_file_actions_addopen(&actions, 2, err.c_str(), O_WRONLY | O_CREAT, 0600);
  if (posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ) != 0) std::abort();
  posix_spawn_file_actions_destroy(&actions);
}

Program::~Program() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

int Program::Wait(Duration timeout) {
  const auto has_ended = [this] {
    int status = 0;
    if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    return status_.has_value();
  };
  Eventually(has_ended, timeout);
  return status_.value_or(-1);
}

std::string Program::ListeningAddress() const {
  EXPECT_TRUE(Eventually([this] { return out().ends_with('\n'); })) << err();
  const std::string line = out();
  const size_t start = line.rfind(' ') + 1;
  return line.substr(start, line.size() - start - 1);
}

void Freeze(pid_t pid) {
  ASSERT_EQ(kill(pid, SIGSTOP), 0);
  EXPECT_TRUE(Eventually([pid] {
    // A launcher may kill the frozen process meanwhile.
    std::error_code error;
    std::filesystem::directory_iterator thread(absl::StrCat("/proc/", pid, "/task"), error);
    for (; !error && thread != end(thread); thread.increment(error)) {
      const std::string stat = ReadFile(thread->path() / "stat");
      if (!stat.empty() && !absl::StrContains(stat, ") T ")) return false;
    }
    return true;
  }));
}

size_t ResidentBytes(pid_t pid) {
  size_t pages = 0;
  std::istringstream(ReadFile(absl::StrCat("/proc/", pid, "/statm"))) >> pages >> pages;
  return pages * getpagesize();
}

std::vector<pid_t> Program::Family() const {
  std::vector<pid_t> family;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &pid) &&
        absl::StrContains(ReadFile(entry.path() / "environ"), mark_)) {
      family.push_back(pid);
    }
  }
  return family;
}

nlohmann::json ReadJson(const std::string& path) { return nlohmann::json::parse(ReadFile(path)); }

ProcessCluster::ProcessCluster(int workers, const Args& server_flags)
    : scheduler({"scheduler", "--workers", std::to_string(workers), "--servers=1", "--timeout=60"}),
      address(scheduler.ListeningAddress()),
      server(Args{"server", "--scheduler", address, "--timeout=60"} + server_flags) {}

std::unique_ptr<KVStore> ProcessCluster::Join(int rank, const std::string& type) const {
  return Must(create(type, {.scheduler = address, .rank = rank, .timeout = 60s}));
}

}  // namespace kvtrain

// The real `kvtrain` program, run by tests.
#pragma once

#include <sys/types.h>

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "kvstore/base/time.h"
#include "tests/support/files.h"
#include "tests/support/job.h"

namespace kvtrain {

using Args = std::vector<std::string>;

Args operator+(Args first, const Args& second);

// Polls `condition` until it holds. False if it still does not after `timeout`.
bool Eventually(const std::function<bool()>& condition, Duration timeout = 60s);

// `kvtrain ARGS`, in a scratch folder. It is killed if it outlives this object.
class Program {
 public:
  // With `terminal`, its standard output is that device, and out() is empty. `variables` are
  // NAME=VALUE.
  explicit Program(const Args& args, const std::string& terminal = "", const Args& variables = {});
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  pid_t pid() const { return pid_; }
  // The exit status, 128 plus the signal that ended it, or -1 if it still runs after `timeout`.
  int Wait(Duration timeout = 200s);

  std::string out() const { return ReadFile(pad_.Path("out")); }
  std::string err() const { return ReadFile(pad_.Path("err")); }
  // Waits for a role's first line.
  std::string ListeningAddress() const;

  // The program and its descendants that are running, even if they have been orphaned.
  std::vector<pid_t> Family() const;

 private:
  Scratchpad pad_;
  // In the environment, which descendants inherit.
  std::string mark_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// Sends SIGSTOP, and waits until it has stopped every thread, which is not at once.
void Freeze(pid_t pid);

size_t ResidentBytes(pid_t pid);

nlohmann::json ReadJson(const std::string& path);

// A scheduler and one server as processes, for workers that are threads of the test.
struct ProcessCluster {
  explicit ProcessCluster(int workers, const Args& server_flags = {});

  std::unique_ptr<KVStore> Join(int rank, const std::string& type = "dist_sync") const;

  Program scheduler;
  const std::string address;
  Program server;
};

}  // namespace kvtrain

#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "tests/support/subprocess.h"

namespace kvtrain {

// `kvtrain launch` of two counting workers, which go on until they are told to finish.
class CountingJob {
 public:
  explicit CountingJob(const Args& flags);

  std::string folder() const { return pad_.Path("run"); }
  Program& launcher() { return launcher_; }

  // Null while the scheduler does not answer.
  nlohmann::json Status() const;
  // Waits until the rank is held by a live process other than `not_pid`, all copies are there and
  // the job has taken a step since. Returns the process.
  pid_t AwaitAtWork(const std::string& role, int rank, pid_t not_pid = 0);
  // Signals the process once it is at work, and returns it.
  pid_t Strike(const std::string& role, int rank, int signal);
  bool AwaitWarning(const std::string& text) const;
  // Returns the launcher's exit status.
  int Finish();

 private:
  const Scratchpad pad_;
  Program launcher_;
};

}  // namespace kvtrain

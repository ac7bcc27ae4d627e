#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "tests/support/subprocess.h"

namespace kvtrain {

// `kvtrain launch` of two counting workers, which go on until they are told to finish.
class CountingJob {
 public:
  // Each worker first runs the shell commands of `prelude`, in which $1 is a scratch folder.
  explicit CountingJob(const Args& flags, const std::string& prelude = "");

  std::string folder() const { return pad_.Path("run"); }
  Program& launcher() { return launcher_; }

  // Waits until the scheduler answers.
  nlohmann::json Status() const;
  // Waits until the rank is held by a live process other than `not_pid`, all copies are there and
  // the job has taken a step since. Returns the process.
  pid_t AwaitProgress(const std::string& role, int rank, pid_t not_pid = 0);
  // Signals the process after AwaitProgress, and returns it.
  pid_t Signal(const std::string& role, int rank, int signal);
  bool AwaitWarning(const std::string& text) const;
  // Returns the launcher's exit status.
  int Finish();

 private:
  // Null if the scheduler does not answer at once.
  nlohmann::json TryStatus() const;

  const Scratchpad pad_;
  Program launcher_;
};

}  // namespace kvtrain

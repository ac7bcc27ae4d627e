#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/subprocess.h"

namespace kvtrain {

// `kvtrain train` while it runs, for a test to watch and to inject faults into.
class LiveRun {
 public:
  LiveRun(std::string folder, const Args& args);

  Program& program() { return program_; }
  std::string Path(const std::string& name) const { return folder_ + "/" + name; }

  // The number of each epoch in metrics.jsonl.
  std::vector<size_t> Epochs() const;
  testing::AssertionResult Reaches(size_t epoch);

  // Null while the scheduler does not answer.
  nlohmann::json Status() const;
  // The process that holds the rank, or 0.
  pid_t Find(const std::string& role, int rank = 0) const;

  // Waits for the end. Success is also that each of `epochs` was reported once.
  testing::AssertionResult Completes(size_t epochs);
  std::string Model() const { return ReadFile(Path("model.safetensors")); }

 private:
  const std::string folder_;
  Program program_;
};

// How often to repeat a test that injects faults at random moments: KVTRAIN_TEST_TRIALS, or once.
int Trials();

}  // namespace kvtrain

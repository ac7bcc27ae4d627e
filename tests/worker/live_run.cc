#include "tests/worker/live_run.h"

#include <cstdlib>
#include <fstream>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kvtrain {

LiveRun::LiveRun(std::string folder, const Args& args)
    : folder_(std::move(folder)), program_(Args{"train", "--job-dir", folder_} + args) {}

std::vector<size_t> LiveRun::Epochs() const {
  std::vector<size_t> epochs;
  std::ifstream metrics(Path("metrics.jsonl"));
  for (std::string line; std::getline(metrics, line) && !metrics.eof();) {
    epochs.push_back(nlohmann::json::parse(line).at("epoch"));
  }
  return epochs;
}

testing::AssertionResult LiveRun::Reaches(size_t epoch) {
  const auto reached = [&] {
    return std::ranges::count(ReadFile(Path("metrics.jsonl")), '\n') >=
           static_cast<ptrdiff_t>(epoch);
  };
  Eventually([&] { return reached() || program_.Wait(0s) != -1; }, 120s);
  return testing::AssertionResult(reached()) << "epoch " << epoch << ": " << program_.err();
}

nlohmann::json LiveRun::Status() const {
  Program status({"status", "--json", "--job-dir", folder_, "--timeout=2"});
  return status.Wait() == 0 ? nlohmann::json::parse(status.out()) : nullptr;
}

pid_t LiveRun::Find(const std::string& role, int rank) const {
  if (role == "scheduler") {
    for (const pid_t pid : program_.Family()) {
      const std::vector<std::string> words =
          absl::StrSplit(ReadFile(absl::StrCat("/proc/", pid, "/cmdline")), '\0');
      if (words.size() > 1 && words[1] == role) return pid;
    }
    return 0;
  }
  nlohmann::json status = Status();
  for (const nlohmann::json& node : status["nodes"]) {
    if (node["role"] == role && node["rank"] == rank && node["alive"]) return node["pid"];
  }
  return 0;
}

testing::AssertionResult LiveRun::Completes(size_t epochs) {
  if (const int status = program_.Wait(); status != 0)
    return testing::AssertionFailure() << "it ended with " << status << ": " << program_.err();
  std::vector<size_t> all(epochs);
  std::iota(all.begin(), all.end(), 1);
  return testing::AssertionResult(Epochs() == all && !Model().empty())
         << "it reported " << testing::PrintToString(Epochs());
}

int Trials() {
  const char* trials = std::getenv("KVTRAIN_TEST_TRIALS");
  return trials == nullptr ? 1 : std::stoi(trials);
}

}  // namespace kvtrain

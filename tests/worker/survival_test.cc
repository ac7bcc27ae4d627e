// `kvtrain train` while its processes are killed.
#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tests/support/generated_clicks.h"
#include "tests/worker/live_run.h"

namespace kvtrain {
namespace {

class Survival : public testing::Test {
 protected:
  static constexpr size_t kEpochs = 60;

  std::string NewFolder() { return pad_.Path(absl::StrCat("run", ++runs_)); }

  Args ArgsFor(const std::string& model) const {
    const Args data =
        model == "deepfm"
            ? Args{"--train", pad_.Write("criteo", GeneratedClicks(1, 400)),
                   "--ignore=c5,c6,c7,c8,c9,c10,c11,c12,c13,c14,c15,c16,c17,c18,c19,c20,c21,c22"}
            : Args{"--train", WriteImages(pad_, "a", 1000, 1)};
    return data + Args{"--model",
                       model,
                       "--valid-fraction=0.1",
                       "--batch-size=32",
                       "--threads=1",
                       "--workers=2",
                       "--compression=2bit-auto",
                       absl::StrCat("--epochs=", kEpochs)};
  }

  // The model may be an early epoch's, so the exact loss of every epoch follows it.
  static std::string ResultsOf(const LiveRun& run) {
    std::string results = run.Model();
    std::ifstream metrics(run.Path("metrics.jsonl"));
    for (std::string line; std::getline(metrics, line);)
      results += nlohmann::json::parse(line).at("loss").dump();
    return results;
  }

  std::string UndisturbedResults(const Args& args) {
    LiveRun run(NewFolder(), args);
    EXPECT_TRUE(run.Completes(kEpochs));
    return ResultsOf(run);
  }

  // Sends the signal at a random moment of one of the next few epochs, and waits for training to go
  // on. The time is at most that to the second report, as one may have been on its way.
  void SignalAtRandom(LiveRun& run, const std::string& role, int rank, int signal = SIGKILL) {
    pid_t victim = 0;
    ASSERT_TRUE(Eventually([&] { return (victim = run.Find(role, rank)) != 0; })) << role;
    ASSERT_TRUE(run.Reaches(run.Epochs().size() + 1 + random_() % 3));
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % 50'000));
    ASSERT_EQ(kill(victim, signal), 0);
    const Time signalled = Clock::now();
    const size_t epochs = run.Epochs().size();
    ASSERT_LT(epochs + 2, kEpochs) << "the " << role << " got its signal too late";
    ASSERT_TRUE(run.Reaches(epochs + 2));
    std::cout << role << " got signal " << signal << " after epoch " << epochs << "; two more took "
              << InSeconds(Clock::now() - signalled) << std::endl;
  }

  // Until a lost server is back, and everything has two copies again. A worker is held up meanwhile
  // if the run would otherwise get beyond `max_epochs`.
  static void AwaitSecondCopies(LiveRun& run, pid_t worker, size_t max_epochs) {
    ASSERT_TRUE(Eventually([&] {
      if (run.Epochs().size() >= max_epochs) kill(worker, SIGSTOP);
      nlohmann::json status = run.Status();
      const bool whole = status["exposed_partitions"] == 0 &&
                         std::ranges::all_of(status["nodes"], [](const nlohmann::json& node) {
                           return node["alive"].get<bool>();
                         });
      if (whole) kill(worker, SIGCONT);
      return whole;
    })) << run.program().err();
  }

  const Scratchpad pad_;
  int runs_ = 0;
  std::random_device random_;
};

class SurvivalOf : public Survival, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Models, SurvivalOf, testing::Values("mlp", "deepfm"),
                         [](const auto& model) { return model.param; });

TEST_P(SurvivalOf, KillingTwoServersAndTheSchedulerChangesNoByte) {
  const Args args = ArgsFor(GetParam());
  const std::string undisturbed = UndisturbedResults(args);
  for (int trial = 0; trial < Trials(); ++trial) {
    LiveRun run(NewFolder(), args + Args{"--servers=3", "--replicas=2", "--max-restarts=5"});
    ASSERT_TRUE(run.Reaches(1));
    const pid_t worker = run.Find("worker");
    ASSERT_NE(worker, 0);
    const auto first = static_cast<int>(random_() % 3);
    ASSERT_NO_FATAL_FAILURE(SignalAtRandom(run, "server", first));
    ASSERT_NO_FATAL_FAILURE(AwaitSecondCopies(run, worker, kEpochs / 3));
    ASSERT_NO_FATAL_FAILURE(SignalAtRandom(run, "server", (first + 1 + trial % 2) % 3));
    ASSERT_NO_FATAL_FAILURE(SignalAtRandom(run, "scheduler", 0));
    ASSERT_TRUE(run.Completes(kEpochs));
    EXPECT_TRUE(ResultsOf(run) == undisturbed) << "trial " << trial;
  }
}

// The liveness period is half of the timeout.
TEST_F(Survival, FreezingAServerChangesNoByte) {
  const Args args = ArgsFor("mlp");
  const std::string undisturbed = UndisturbedResults(args);
  for (int trial = 0; trial < Trials(); ++trial) {
    LiveRun run(NewFolder(), args + Args{"--servers=3", "--replicas=2", "--timeout=10"});
    ASSERT_NO_FATAL_FAILURE(SignalAtRandom(run, "server", trial % 3, SIGSTOP));
    ASSERT_TRUE(run.Completes(kEpochs));
    EXPECT_TRUE(ResultsOf(run) == undisturbed) << "trial " << trial;
  }
}

TEST_F(Survival, LosingTheOnlyCopyResumesFromTheCheckpointToTheSameBytes) {
  const Args args = ArgsFor("deepfm");
  const std::string undisturbed = UndisturbedResults(args);
  for (int trial = 0; trial < Trials(); ++trial) {
    LiveRun run(NewFolder(),
                args + Args{"--servers=2", "--max-restarts=1", "--checkpoint-every=25"});
    ASSERT_TRUE(run.Reaches(6));
    ASSERT_NO_FATAL_FAILURE(SignalAtRandom(run, "server", trial % 2));
    ASSERT_TRUE(run.Completes(kEpochs));
    EXPECT_THAT(run.program().out(), HasSubstr("resuming at step"));
    EXPECT_TRUE(ResultsOf(run) == undisturbed) << "trial " << trial;
  }
}

// So slow a momentum would never make up for statistics that started again.
TEST_F(Survival, ARestartedWorkerTakesTheRunningStatistics) {
  const std::string layers =
      pad_.Write("bn.txtpb", "layer { batch_norm { momentum: 0.0001 } } layer { dense {} }");
  const Args args = ArgsFor(layers) +
                    Args{"--workers=1", "--max-restarts=1", "--valid-fraction=0", "--batch-size=4"};
  const std::string undisturbed = UndisturbedResults(args);
  LiveRun run(NewFolder(), args);
  ASSERT_TRUE(run.Reaches(kEpochs / 2));
  ASSERT_NO_FATAL_FAILURE(SignalAtRandom(run, "worker", 0));
  ASSERT_TRUE(run.Completes(kEpochs));
  const auto running_mean = [](const std::string& model) {
    const auto length = LoadAt<uint64_t>(model.data());
    const auto header = nlohmann::json::parse(model.substr(8, length));
    return LoadAt<float>(
        &model.at(8 + length + header.at("bn1.running_mean").at("data_offsets")[0].get<size_t>()));
  };
  EXPECT_NEAR(running_mean(run.Model()) / running_mean(undisturbed), 1, 0.02);
}

}  // namespace
}  // namespace kvtrain

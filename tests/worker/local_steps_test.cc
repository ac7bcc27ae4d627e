#include "tests/support/distant_compute.h"
#include "tests/worker/training_runs.h"

namespace kvtrain {
namespace {

class LocalStepRun : public testing::Test {
 protected:
  static TrainOptions OptionsFor(const Data& data, const RecipeChoices& choices, uint64_t period) {
    return {.recipe = Must(ChooseRecipe(choices, data, 16)),
            .compression = {Compression::Type::kTwoBitAuto},
            .length = {2},
            .batch_size = 16,
            .local_steps = LocalStepOptions{.period = period}};
  }

  const Scratchpad pad_;
  // Two workers take 11 steps in an epoch, and the second has no batch in the last.
  const Data images_ = Must(LoadData({.train = WriteImages(pad_, "a", 330, 1)}));
  const Data clicks_ = StreamedClicks(pad_, 330);
};

TEST_F(LocalStepRun, AloneAndWithAPlainOuterStepIsOrdinaryTraining) {
  for (const auto& [data, model] : {std::pair{&images_, "mlp"}, {&clicks_, "deepfm"}}) {
    TrainOptions options = OptionsFor(*data, {.model = model, .schedule = "cosine"}, 4);
    options.compression = {};
    options.local_steps = {.period = 4, .outer_momentum = 0};
    const WorkerRun local = RunUndisturbed(1, *data, options);
    options.local_steps.reset();
    const WorkerRun plain = RunUndisturbed(1, *data, options);
    ASSERT_EQ(local.model.size(), plain.model.size());
    for (size_t i = 0; i < plain.model.size(); ++i) {
      const auto* expected = std::get_if<std::vector<float>>(&plain.model[i].values);
      if (expected == nullptr) continue;
      EXPECT_THAT(std::get<std::vector<float>>(local.model[i].values),
                  testing::Pointwise(testing::FloatNear(1e-4F), *expected))
          << plain.model[i].name;
    }
  }
}

TEST_F(LocalStepRun, ResumesOnTheSameBitsFromAnyStepOfAPeriod) {
  for (const auto& [data, model] : {std::pair{&images_, "cnn"}, {&clicks_, "deepfm"}}) {
    TrainOptions options = OptionsFor(*data, {model, "adam"}, 8);
    const WorkerRun undisturbed = RunUndisturbed(2, *data, options);
    options.folder = {.path = pad_.Path(model), .resume = true};
    options.sync_interval = 0s;
    for (const uint64_t step : {3, 4, 11, 17}) {
      std::vector<WorkerRun> runs(2);
      runs[0].stop_at_step = step;
      for (const WorkerRun& run : RunWorkers(runs, *data, options)) {
        ASSERT_OK(run.status);
        ASSERT_TRUE(run.stopped);
      }
    }
    EXPECT_TRUE(SameModel(RunUndisturbed(2, *data, options), undisturbed)) << model;
  }
}

TEST_F(LocalStepRun, HasTheSameBitsOnADeviceWhoseMemoryIsNotTheHosts) {
  for (const auto& [data, model] : {std::pair{&images_, "mlp"}, {&clicks_, "deepfm"}}) {
    const TrainOptions options = OptionsFor(*data, {model}, 4);
    EXPECT_TRUE(SameModel(RunUndisturbed(2, *data, options, {}, [] { return MakeDistantGroup(1); }),
                          RunUndisturbed(2, *data, options)))
        << model;
  }
}

TEST_F(LocalStepRun, GoesOnWithoutAWorkerThatLeavesInTheMiddleOfAPeriod) {
  std::vector<WorkerRun> runs(2);
  runs[0].leaves_at = "step 6";
  runs = RunWorkers(runs, images_, OptionsFor(images_, {"mlp"}, 8));
  EXPECT_ERROR(runs[0].status, "it left");
  ASSERT_OK(runs[1].status);
  EXPECT_EQ(runs[1].summary["train_examples"], 660);
  EXPECT_LT(runs[1].epochs.at(1)["train_loss"], runs[1].epochs.at(0)["train_loss"]);
}

}  // namespace
}  // namespace kvtrain

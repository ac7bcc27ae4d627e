#include "kvstore/checkpoint/folder.h"
#include "tests/worker/training_runs.h"
#include "worker/train/origin.h"

namespace kvtrain {
namespace {

class ResumedRun : public testing::Test {
 protected:
  TrainOptions OptionsFor(const Data& data, const RecipeChoices& choices) const {
    const Compression small{Compression::Type::kTwoBitAuto};
    return {.recipe = Must(ChooseRecipe(choices, data, 16)),
            .compression = small,
            .epochs = 2,
            .batch_size = 16,
            .tables = {.compression = small},
            .checkpoints = pad_.Path(choices.model),
            .resume = true,
            .stretch = 0s};
  }

  static TrainOptions WithoutCheckpoints(TrainOptions options) {
    options.checkpoints.clear();
    options.resume = false;
    return options;
  }

  const Scratchpad pad_;
  // Two workers take 11 steps in an epoch, and the second has no batch in the last.
  const Data images_ = Must(LoadData({.train = WriteImages(pad_, "a", 330, 1)}));
  const Data clicks_ = StreamedClicks(pad_, 330);
};

TEST_F(ResumedRun, EndsOnTheSameBitsWithAdamTablesCompressionAndBatchNorm) {
  for (const auto& [data, model] : {std::pair{&images_, "cnn"}, {&clicks_, "deepfm"}}) {
    TrainOptions options = OptionsFor(*data, {model, "adam"});
    const Witness undisturbed = WatchFirst(2, *data, WithoutCheckpoints(options));
    int servers = 0;
    for (const uint64_t step : {0, 4, 11, 12, 22}) {
      std::vector<Witness> witnesses(2);
      witnesses[0].stop_at = step;
      for (const Witness& witness : Watch(witnesses, *data, options, {.servers = ++servers})) {
        ASSERT_OK(witness.status);
        ASSERT_TRUE(witness.result.stopped);
      }
      ASSERT_EQ(Must(Origin::Find(options)).run.value().position.step, step);
    }
    const Witness resumed = WatchFirst(2, *data, options);
    EXPECT_EQ(resumed.step, 0);
    EXPECT_TRUE(SameModel(resumed.result, undisturbed.result)) << model;
    EXPECT_EQ(resumed.result.exported.train_loss, undisturbed.result.exported.train_loss);
    EXPECT_EQ(resumed.result.end.examples, 660);
  }
}

TEST_F(ResumedRun, WithMoreEpochsEqualsALongerRunThatSavedNothing) {
  TrainOptions options = OptionsFor(images_, {.model = "cnn", .schedule = "constant"});
  const Witness longer = WatchFirst(2, images_, WithoutCheckpoints(options));
  options.epochs = 1;
  options.checkpoint_every = 4;
  WatchFirst(2, images_, options);
  EXPECT_THAT(ListCheckpoints(options.checkpoints), testing::SizeIs(3));
  options.epochs = 2;
  const Witness extended = WatchFirst(2, images_, options);
  EXPECT_TRUE(SameModel(extended.result, longer.result));
  EXPECT_THAT(extended.warnings, ElementsAre(HasSubstr("--epochs was 1 and is now 2")));
}

TEST_F(ResumedRun, GoesOnFromASaveByTheClockAfterItsWorkersAreGone) {
  TrainOptions options = OptionsFor(images_, {"mlp"});
  const Witness undisturbed = WatchFirst(1, images_, WithoutCheckpoints(options));
  options.min_save_interval = 0s;
  std::vector<Witness> witnesses(1);
  witnesses[0].leaves_at = "step 30";
  EXPECT_ERROR(Watch(witnesses, images_, options)[0].status, "it left");
  ASSERT_GT(Must(Origin::Find(options)).run.value().position.step, 0);
  EXPECT_TRUE(SameModel(WatchFirst(1, images_, options).result, undisturbed.result));
}

TEST_F(ResumedRun, OrOneThatTakesItsValuesIsToldOfEachSettingThatDiffers) {
  TrainOptions options = OptionsFor(clicks_, {"fm"});
  WatchFirst(1, clicks_, options);
  options.tables.max_rows = 100'000;
  EXPECT_THAT(WatchFirst(1, clicks_, options).warnings,
              ElementsAre(HasSubstr("--max-rows was 0 and is now 100000")));

  options.init_from = std::exchange(options.checkpoints, pad_.Path("next"));
  options.recipe = Must(ChooseRecipe({"fm", "rowadagrad"}, clicks_, 16));
  options.epochs = 1;
  EXPECT_THAT(WatchFirst(1, clicks_, options).warnings, ElementsAre(HasSubstr("--optimizer was")));
}

TEST_F(ResumedRun, IsRefusedWithTheSettingThatDiffers) {
  TrainOptions saved = OptionsFor(images_, {"mlp"});
  saved.checkpoint_every = 100;
  WatchFirst(1, images_, saved);
  const auto resume = [&](size_t workers, const Data& data, const auto& change) {
    TrainOptions options = saved;
    change(options);
    return Watch(std::vector<Witness>(workers), data, options, {.may_fail = true})[0].status;
  };
  const auto same = [](TrainOptions& /*options*/) {};
  EXPECT_ERROR(resume(2, images_, same), "--workers was 1 and is now 2");
  EXPECT_ERROR(resume(1, Must(LoadData({.train = WriteImages(pad_, "b", 330, 2)})), same),
               "the training data was");
  EXPECT_ERROR(resume(1, images_, [](TrainOptions& options) { options.seed = 5; }),
               "--seed was 0 and is now 5");
  EXPECT_ERROR(resume(1, images_, [](TrainOptions& options) { options.batch_size = 8; }),
               "--batch-size was 16 and is now 8");
  EXPECT_ERROR(resume(1, images_, [](TrainOptions& options) { options.epochs = 1; }),
               "the run is in epoch 2, so it cannot end after 1");
  const Recipe cnn = Must(ChooseRecipe({"cnn"}, images_, 16));
  EXPECT_ERROR(resume(1, images_, [&](TrainOptions& options) { options.recipe = cnn; }),
               R"(--model was "mlp" and is now "cnn")");
}

TEST_F(ResumedRun, GoesOnPastASaveThatFailsUnlessItWasToStop) {
  TrainOptions options = OptionsFor(images_, {"mlp"});
  options.resume = false;
  const Witness undisturbed = WatchFirst(2, images_, options);
  options.checkpoints = pad_.Write("a file", "") + "/checkpoints";
  options.checkpoint_every = 15;
  const Witness warned = WatchFirst(2, images_, options);
  EXPECT_TRUE(SameModel(warned.result, undisturbed.result));
  EXPECT_THAT(warned.warnings,
              ElementsAre(HasSubstr("step 15 was not saved"), HasSubstr("step 22 was not saved")));
  std::vector<Witness> witnesses(2);
  witnesses[1].stop_at = 3;
  EXPECT_ERROR(Watch(witnesses, images_, options, {.may_fail = true})[0].status,
               "step 3 was not saved");
}

}  // namespace
}  // namespace kvtrain

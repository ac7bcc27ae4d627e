#include "kvstore/checkpoint/folder.h"
#include "tests/worker/training_runs.h"
#include "worker/train/starting_checkpoint.h"

namespace kvtrain {
namespace {

class ResumedRun : public testing::Test {
 protected:
  TrainOptions OptionsFor(const Data& data, const RecipeChoices& choices) const {
    const Compression small{Compression::Type::kTwoBitAuto};
    return {.recipe = Must(ChooseRecipe(choices, data, 16)),
            .compression = small,
            .length = {2},
            .batch_size = 16,
            .tables = {.compression = small},
            .folder = {.path = pad_.Path(choices.model), .resume = true},
            .sync_interval = 0s};
  }

  static TrainOptions InANewFolder(TrainOptions options) {
    options.folder = {};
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
    const WorkerRun undisturbed = RunUndisturbed(2, *data, InANewFolder(options));
    int servers = 0;
    for (const uint64_t step : {0, 4, 11, 12, 22}) {
      std::vector<WorkerRun> runs(2);
      runs[0].stop_at_step = step;
      for (const WorkerRun& run : RunWorkers(runs, *data, options, {.servers = ++servers})) {
        ASSERT_OK(run.status);
        ASSERT_TRUE(run.stopped);
      }
      ASSERT_EQ(Must(StartingCheckpoint::Find(options.folder)).run.value().record.position.step,
                step);
    }
    const WorkerRun resumed = RunUndisturbed(2, *data, options);
    EXPECT_EQ(resumed.step, 0);
    EXPECT_TRUE(SameModel(resumed, undisturbed)) << model;
    EXPECT_EQ(resumed.summary["train_loss"], undisturbed.summary["train_loss"]);
    EXPECT_EQ(resumed.summary["train_examples"], 660);
  }
}

TEST_F(ResumedRun, WithMoreEpochsEqualsALongerRun) {
  TrainOptions options = OptionsFor(images_, {.model = "cnn", .schedule = "constant"});
  const WorkerRun longer = RunUndisturbed(2, images_, InANewFolder(options));
  options.length.epochs = 1;
  options.checkpoint_every = 4;
  RunUndisturbed(2, images_, options);
  EXPECT_THAT(ListCheckpoints(options.folder.checkpoints()), testing::SizeIs(3));
  options.length.epochs = 2;
  const WorkerRun extended = RunUndisturbed(2, images_, options);
  EXPECT_TRUE(SameModel(extended, longer));
  EXPECT_THAT(extended.warnings, ElementsAre(HasSubstr("--epochs was 1 and is now 2")));
}

TEST_F(ResumedRun, GoesOnFromASaveByTheClockAfterItsWorkersAreGone) {
  TrainOptions options = OptionsFor(images_, {"mlp"});
  const WorkerRun undisturbed = RunUndisturbed(1, images_, InANewFolder(options));
  options.min_save_interval = 0s;
  std::vector<WorkerRun> runs(1);
  runs[0].leaves_at = "step 30";
  EXPECT_ERROR(RunWorkers(runs, images_, options)[0].status, "it left");
  ASSERT_GT(Must(StartingCheckpoint::Find(options.folder)).run.value().record.position.step, 0);
  EXPECT_TRUE(SameModel(RunUndisturbed(1, images_, options), undisturbed));
}

TEST_F(ResumedRun, OrOneThatTakesItsValuesIsToldOfEachSettingThatDiffers) {
  TrainOptions options = OptionsFor(clicks_, {"fm"});
  RunUndisturbed(1, clicks_, options);
  options.tables.max_rows = 100'000;
  EXPECT_THAT(RunUndisturbed(1, clicks_, options).warnings,
              ElementsAre(HasSubstr("--max-rows was 0 and is now 100000")));

  options.folder.init_from = std::exchange(options.folder.path, pad_.Path("next"));
  options.recipe = Must(ChooseRecipe({"fm", "rowadagrad"}, clicks_, 16));
  options.length.epochs = 1;
  EXPECT_THAT(RunUndisturbed(1, clicks_, options).warnings,
              ElementsAre(HasSubstr("--optimizer was")));
}

TEST_F(ResumedRun, IsRefusedWithTheSettingThatDiffers) {
  TrainOptions saved = OptionsFor(images_, {"mlp"});
  saved.checkpoint_every = 100;
  RunUndisturbed(1, images_, saved);
  const auto resume = [&](const Data& data, const auto& change) {
    TrainOptions options = saved;
    change(options);
    return RunWorkers(std::vector<WorkerRun>(1), data, options, {.may_fail = true})[0].status;
  };
  const auto same = [](TrainOptions& /*options*/) {};
  EXPECT_ERROR(resume(Must(LoadData({.train = WriteImages(pad_, "b", 330, 2)})), same),
               "the training data was");
  EXPECT_ERROR(resume(images_, [](TrainOptions& options) { options.seed = 5; }),
               "--seed was 0 and is now 5");
  EXPECT_ERROR(resume(images_, [](TrainOptions& options) { options.batch_size = 8; }),
               "--batch-size was 16 and is now 8");
  EXPECT_ERROR(resume(images_, [](TrainOptions& options) { options.length.epochs = 1; }),
               "the run is in epoch 2, so it cannot end after 1");
  const Recipe cnn = Must(ChooseRecipe({"cnn"}, images_, 16));
  EXPECT_ERROR(resume(images_, [&](TrainOptions& options) { options.recipe = cnn; }),
               "--model was mlp and is now cnn");
}

// Workers take consecutive ranges of a streamed file, so the epoch must keep its shards.
TEST_F(ResumedRun, OnOtherNumbersOfWorkersTrainsOnEachExampleOfAStreamOnce) {
  constexpr size_t kExamples = 600;
  const std::string path = pad_.Write("a.csv", TableOfUniqueIds(kExamples));
  const Data data = Must(LoadData({.train = path, .max_buffer_records = 50}));
  ASSERT_NE(data.train_stream, nullptr);
  TrainOptions options = OptionsFor(data, {"linear"});
  options.tables = {.min_count = 2};
  for (const auto& [workers, step] : {std::pair{2, 4}, {5, 6}, {1, 15}, {3, 20}}) {
    std::vector<WorkerRun> runs(workers);
    runs[0].stop_at_step = step;
    ASSERT_TRUE(RunWorkers(runs, data, options)[0].stopped) << step;
  }
  const WorkerRun resumed = RunUndisturbed(2, data, options);
  EXPECT_EQ(resumed.model.at(0).shape, std::vector<uint64_t>{kExamples});
  EXPECT_EQ(resumed.summary["train_examples"], 2 * kExamples);
}

TEST_F(ResumedRun, GoesOnPastASaveThatFailsUnlessItWasToStop) {
  TrainOptions options = InANewFolder(OptionsFor(images_, {"mlp"}));
  options.min_save_interval = 1h;
  const WorkerRun undisturbed = RunUndisturbed(2, images_, options);
  options.checkpoint_every = 15;
  std::vector<WorkerRun> runs(2, {.saves_to = pad_.Write("a file", "")});
  const WorkerRun warned = RunWorkers(runs, images_, options)[0];
  EXPECT_TRUE(SameModel(warned, undisturbed));
  EXPECT_THAT(warned.warnings,
              ElementsAre(HasSubstr("step 15 was not saved"), HasSubstr("step 22 was not saved")));
  runs[1].stop_at_step = 3;
  EXPECT_ERROR(RunWorkers(runs, images_, options, {.may_fail = true})[0].status,
               "step 3 was not saved");
}

}  // namespace
}  // namespace kvtrain

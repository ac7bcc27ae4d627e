// Which epoch a run exports, with tables and with batch norm.
#include <filesystem>

#include "kvstore/checkpoint/folder.h"
#include "tests/worker/training_runs.h"

namespace kvtrain {
namespace {

// The validation labels are those of training shifted by one, so learning only does harm.
Data Misleading(Data data) {
  for (int32_t& label : data.valid.labels)
    label = (label + 1) % static_cast<int32_t>(data.classes.size());
  return data;
}

class BestEpoch : public testing::TestWithParam<const char*> {
 protected:
  Data Load() const {
    if (std::string(GetParam()) == "cnn") {
      return Misleading(Must(LoadData(
          {.train = WriteImages(pad_, "a", 320, 1), .valid = WriteImages(pad_, "b", 60, 2)})));
    }
    return Misleading(Must(LoadData({.train = pad_.Write("a.libsvm", SparseExamples(320, 3, 1)),
                                     .valid = pad_.Write("b.libsvm", SparseExamples(60, 3, 2))})));
  }

  TrainOptions OptionsFor(const std::string& folder, size_t epochs) const {
    const Compression small{Compression::Type::kTwoBitAuto};
    return {.recipe = Must(ChooseRecipe({.model = GetParam(), .schedule = "constant"}, data_, 16)),
            .compression = small,
            .length = {epochs},
            .batch_size = 16,
            .tables = {.compression = small},
            .folder = {.path = pad_.Path(folder), .resume = true}};
  }

  const Scratchpad pad_;
  const Data data_ = Load();
};
INSTANTIATE_TEST_SUITE_P(Models, BestEpoch, testing::Values("cnn", "fm"),
                         [](const auto& model) { return model.param; });

TEST_P(BestEpoch, IsExportedWithItsFiguresWhateverIsPrunedStoppedOrLost) {
  const WorkerRun first = RunUndisturbed(2, data_, OptionsFor("first", 1));
  const auto expect_first = [&](const WorkerRun& leader) {
    ASSERT_OK(leader.status);
    EXPECT_TRUE(SameModel(leader, first));
    EXPECT_EQ(leader.summary["loss"], first.summary["loss"]);
    EXPECT_EQ(leader.summary["epochs"], 4);
  };

  TrainOptions options = OptionsFor("pruned", 4);
  options.checkpoint_every = 5;
  expect_first(RunUndisturbed(2, data_, options, {.servers = 3}));
  EXPECT_THAT(ListCheckpoints(options.folder.checkpoints()), testing::SizeIs(4));
  // The run is complete, so this only exports again.
  expect_first(RunUndisturbed(2, data_, options));

  options = OptionsFor("stopped", 4);
  options.sync_interval = 0s;
  std::vector<WorkerRun> runs(2);
  runs[1].stop_at_step = 25;
  ASSERT_TRUE(RunWorkers(runs, data_, options)[0].stopped);
  expect_first(RunUndisturbed(2, data_, options));

  for (const char* moment : {"step 25", "export"}) {
    runs = std::vector<WorkerRun>(2);
    runs[0].leaves_at = moment;
    runs = RunWorkers(runs, data_, OptionsFor(moment, 4));
    EXPECT_ERROR(runs[0].status, "it left");
    expect_first(runs[1]);
  }
}

TEST_P(BestEpoch, ThatIsDamagedGivesWayToTheLastAndItsFigures) {
  const TrainOptions options = OptionsFor("run", 3);
  const WorkerRun whole = RunUndisturbed(1, data_, options);
  const std::filesystem::path best = checkpoint::FindBest(options.folder.checkpoints()).value();
  std::filesystem::resize_file(best / "worker-0.safetensors", 1);
  const WorkerRun damaged = RunUndisturbed(1, data_, options);
  EXPECT_THAT(damaged.warnings, ElementsAre(HasSubstr("the best epoch cannot be loaded")));
  EXPECT_EQ(damaged.summary["loss"], whole.epochs.at(2)["loss"]);
  EXPECT_FALSE(SameModel(damaged, whole));
}

TEST_P(BestEpoch, IsChosenAnewForOtherValidationData) {
  const TrainOptions options = OptionsFor("run", 3);
  const double misled = RunUndisturbed(1, data_, options).summary["loss"];
  const WorkerRun resumed = RunUndisturbed(1, Misleading(Misleading(data_)), options);
  EXPECT_THAT(resumed.warnings, ElementsAre(HasSubstr("the validation data was")));
  EXPECT_EQ(resumed.summary["best_epoch"], 3);
  EXPECT_EQ(resumed.summary["loss"], resumed.epochs.at(2)["loss"]);
  EXPECT_NE(resumed.summary["loss"], misled);
}

}  // namespace
}  // namespace kvtrain

#include "tests/worker/training_runs.h"

namespace kvtrain {
namespace {

TEST(Syncs, ChangeNoBitAndNoFigure) {
  const Scratchpad pad;
  const Data images = Must(LoadData({.train = WriteImages(pad, "a", 7 * 48 + 5, 1)}));
  for (const auto& [data, model] : {std::pair{images, "cnn"}, {StreamedClicks(pad, 341), "fm"}}) {
    TrainOptions options{.recipe = Must(ChooseRecipe({model}, data, 16)),
                         .compression = {Compression::Type::kTwoBitAuto},
                         .length = {2},
                         .batch_size = 16,
                         .sync_interval = 1h};
    const WorkerRun few_syncs = RunUndisturbed(3, data, options);
    options.sync_interval = 0s;
    const WorkerRun many_syncs = RunUndisturbed(3, data, options);
    EXPECT_TRUE(SameModel(many_syncs, few_syncs)) << model;
    EXPECT_EQ(many_syncs.epochs.at(1)["train_loss"], few_syncs.epochs.at(1)["train_loss"]);
    EXPECT_GE(many_syncs.syncs, few_syncs.syncs + 12);
  }
}

TEST(WorkerLoss, WhereverAWorkerLeavesTheOthersTrainOnItsExamplesAndExport) {
  constexpr size_t kExamples = 500;
  const Scratchpad pad;
  const std::string path = pad.Write("a.csv", TableOfUniqueIds(kExamples));
  for (const size_t buffer_records : {50, 5000}) {
    const Data data =
        Must(LoadData({.train = path, .valid = path, .max_buffer_records = buffer_records}));
    const TrainOptions options{.recipe = Must(ChooseRecipe({"linear"}, data, 8)),
                               .length = {3},
                               .batch_size = 8,
                               .tables = {.min_count = 3},
                               .sync_interval = 5ms};
    for (const auto& [rank, moment] : {std::pair{0, "sync"},
                                       {0, "step 5"},
                                       {2, "step 30"},
                                       {1, "validation"},
                                       {0, "report"},
                                       {0, "export"}}) {
      SCOPED_TRACE(moment);
      std::vector<WorkerRun> runs(3);
      runs[rank].leaves_at = moment;
      runs = RunWorkers(runs, data, options);
      EXPECT_ERROR(runs[rank].status, "it left");
      const WorkerRun& leader = runs[rank == 0 ? 1 : 0];
      ASSERT_OK(leader.status);
      EXPECT_EQ(leader.model.at(0).shape, std::vector<uint64_t>{kExamples});
      EXPECT_EQ(leader.summary["train_examples"], 3 * kExamples);
      ASSERT_EQ(leader.epochs.size(), 3);
      for (size_t epoch = 0; epoch < 3; ++epoch) {
        EXPECT_EQ(leader.epochs[epoch]["train_examples"], (epoch + 1) * kExamples);
        EXPECT_EQ(leader.epochs[epoch]["valid_examples"], kExamples);
      }
    }
  }
}

TEST(WorkerLoss, AnExportThatIsMadeAgainIsTheSame) {
  const Scratchpad pad;
  const Data data = Must(LoadData({.train = WriteImages(pad, "a", 200, 1)}));
  const TrainOptions options{.recipe = Must(ChooseRecipe({"cnn"}, data, 64)), .length = {2}};
  std::vector<WorkerRun> runs(2);
  runs[0].leaves_at = "export";
  EXPECT_TRUE(SameModel(RunWorkers(runs, data, options)[1], RunUndisturbed(2, data, options)));
}

TEST(WorkerLoss, IsMadeUpForInTheOtherModesToo) {
  const Scratchpad pad;
  const Data data = Must(LoadData({.train = WriteImages(pad, "a", 200, 1)}));
  const TrainOptions options{.recipe = Must(ChooseRecipe({"mlp"}, data, 64)), .length = {2}};
  std::vector<WorkerRun> runs(2);
  runs[0].leaves_at = "step 1";
  for (const char* type : {"dist_async", "dist_ssp"}) {
    EXPECT_EQ(RunWorkers(runs, data, options, {.type = type})[1].summary["train_examples"], 400);
  }
}

}  // namespace
}  // namespace kvtrain

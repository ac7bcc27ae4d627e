#include "tests/worker/training_runs.h"

namespace kvtrain {
namespace {

TEST(Stretches, ChangeNoBitAndNoFigure) {
  const Scratchpad pad;
  const Data images = Must(LoadData({.train = WriteImages(pad, "a", 7 * 48 + 5, 1)}));
  for (const auto& [data, model] : {std::pair{images, "cnn"}, {StreamedClicks(pad, 341), "fm"}}) {
    TrainOptions options{.recipe = Must(ChooseRecipe({model}, data, 16)),
                         .compression = {Compression::Type::kTwoBitAuto},
                         .epochs = 2,
                         .batch_size = 16,
                         .stretch = 1h};
    const Witness few_calls = WatchFirst(3, data, options);
    options.stretch = 0s;
    const Witness many_calls = WatchFirst(3, data, options);
    EXPECT_TRUE(SameModel(many_calls.result, few_calls.result)) << model;
    EXPECT_EQ(many_calls.epochs.at(1).train_loss, few_calls.epochs.at(1).train_loss);
    EXPECT_GE(many_calls.plans, few_calls.plans + 12);
  }
}

// Each example has an id of its own, whose row is stored once as many steps as there are epochs
// have pushed to it.
TEST(Absence, WhereverAWorkerLeavesTheOthersTrainOnItsExamplesAndExport) {
  constexpr size_t kExamples = 500;
  const Scratchpad pad;
  std::string table = "label,name\n";
  for (size_t i = 0; i < kExamples; ++i) absl::StrAppend(&table, i % 2, ",n", i, "\n");
  const std::string path = pad.Write("a.csv", table);
  for (const size_t buffer_records : {50, 5000}) {
    const Data data =
        Must(LoadData({.train = path, .valid = path, .max_buffer_records = buffer_records}));
    const TrainOptions options{.recipe = Must(ChooseRecipe({"linear"}, data, 8)),
                               .epochs = 3,
                               .batch_size = 8,
                               .tables = {.min_count = 3},
                               .stretch = 5ms};
    for (const auto& [rank, moment] : {std::pair{0, "plan"},
                                       {0, "step 5"},
                                       {2, "step 30"},
                                       {1, "review"},
                                       {0, "report"},
                                       {0, "export"}}) {
      SCOPED_TRACE(moment);
      std::vector<Witness> witnesses(3);
      witnesses[rank].leaves_at = moment;
      witnesses = Watch(witnesses, data, options);
      EXPECT_ERROR(witnesses[rank].status, "it left");
      const Witness& leader = witnesses[rank == 0 ? 1 : 0];
      ASSERT_OK(leader.status);
      EXPECT_EQ(leader.result.model.at(0).shape, std::vector<uint64_t>{kExamples});
      EXPECT_EQ(leader.result.end.examples, 3 * kExamples);
      for (const EpochReport& epoch : leader.epochs) {
        EXPECT_EQ(epoch.train_examples, epoch.epoch * kExamples);
        EXPECT_EQ(epoch.valid.value().examples, kExamples);
      }
    }
  }
}

TEST(Absence, AnExportThatIsMadeAgainIsTheSame) {
  const Scratchpad pad;
  const Data data = Must(LoadData({.train = WriteImages(pad, "a", 200, 1)}));
  const TrainOptions options{.recipe = Must(ChooseRecipe({"cnn"}, data, 64)), .epochs = 2};
  std::vector<Witness> witnesses(2);
  witnesses[0].leaves_at = "export";
  EXPECT_TRUE(
      SameModel(Watch(witnesses, data, options)[1].result, WatchFirst(2, data, options).result));
}

TEST(Absence, IsMadeUpForInTheOtherModesToo) {
  const Scratchpad pad;
  const Data data = Must(LoadData({.train = WriteImages(pad, "a", 200, 1)}));
  const TrainOptions options{.recipe = Must(ChooseRecipe({"mlp"}, data, 64)), .epochs = 2};
  std::vector<Witness> witnesses(2);
  witnesses[0].leaves_at = "step 1";
  for (const char* type : {"dist_async", "dist_ssp"}) {
    EXPECT_EQ(Watch(witnesses, data, options, {.type = type})[1].result.end.examples, 400);
  }
}

}  // namespace
}  // namespace kvtrain

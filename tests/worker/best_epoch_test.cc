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
            .epochs = epochs,
            .batch_size = 16,
            .tables = {.compression = small},
            .checkpoints = pad_.Path(folder),
            .resume = true};
  }

  const Scratchpad pad_;
  const Data data_ = Load();
};
INSTANTIATE_TEST_SUITE_P(Models, BestEpoch, testing::Values("cnn", "fm"),
                         [](const auto& model) { return model.param; });

TEST_P(BestEpoch, IsExportedWithItsFiguresWhateverIsPrunedStoppedOrLost) {
  const TrainResult first = WatchFirst(2, data_, OptionsFor("first", 1)).result;
  const auto expect_first = [&](const Witness& leader) {
    ASSERT_OK(leader.status);
    EXPECT_TRUE(SameModel(leader.result, first));
    EXPECT_EQ(leader.result.exported, first.exported);
    EXPECT_EQ(leader.result.end.epoch, 4);
  };

  TrainOptions options = OptionsFor("pruned", 4);
  options.checkpoint_every = 5;
  expect_first(WatchFirst(2, data_, options, {.servers = 3}));
  EXPECT_THAT(ListCheckpoints(options.checkpoints), testing::SizeIs(4));
  // The run is complete, so this only exports again.
  expect_first(WatchFirst(2, data_, options));

  options = OptionsFor("stopped", 4);
  options.stretch = 0s;
  std::vector<Witness> witnesses(2);
  witnesses[1].stop_at = 25;
  ASSERT_TRUE(Watch(witnesses, data_, options)[0].result.stopped);
  expect_first(WatchFirst(2, data_, options));

  for (const char* moment : {"step 25", "export"}) {
    witnesses = std::vector<Witness>(2);
    witnesses[0].leaves_at = moment;
    witnesses = Watch(witnesses, data_, OptionsFor(moment, 4));
    EXPECT_ERROR(witnesses[0].status, "it left");
    expect_first(witnesses[1]);
  }
}

TEST_P(BestEpoch, ThatIsDamagedGivesWayToTheLastAndItsFigures) {
  const TrainOptions options = OptionsFor("run", 3);
  const Witness whole = WatchFirst(1, data_, options);
  const std::filesystem::path best = checkpoint::FindBest(options.checkpoints).value();
  std::filesystem::resize_file(best / "worker-0.safetensors", 1);
  const Witness damaged = WatchFirst(1, data_, options);
  EXPECT_THAT(damaged.warnings, ElementsAre(HasSubstr("the best epoch cannot be loaded")));
  EXPECT_EQ(damaged.result.exported.valid, whole.epochs.at(2).valid);
  EXPECT_FALSE(SameModel(damaged.result, whole.result));
}

TEST_P(BestEpoch, IsChosenAnewForOtherValidationData) {
  const TrainOptions options = OptionsFor("run", 3);
  const double misled = WatchFirst(1, data_, options).result.exported.valid.value().loss;
  const Witness resumed = WatchFirst(1, Misleading(Misleading(data_)), options);
  EXPECT_THAT(resumed.warnings, ElementsAre(HasSubstr("the validation data was")));
  EXPECT_EQ(resumed.result.exported.epoch, 3);
  EXPECT_EQ(resumed.result.exported.valid, resumed.epochs.at(0).valid);
  EXPECT_NE(resumed.result.exported.valid.value().loss, misled);
}

}  // namespace
}  // namespace kvtrain

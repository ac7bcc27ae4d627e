#include <functional>
#include <set>

#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "tests/support/generated_clicks.h"
#include "worker/data/batches/distributed_sampler.h"
#include "worker/data/batches/shard_reader.h"
#include "worker/data/load/load.h"
#include "worker/data/tabular/holdout.h"

namespace kvtrain {
namespace {

class DataTest : public testing::Test {
 protected:
  absl::StatusOr<Data> LoadIdx(const std::string& images, const std::string& labels) {
    return LoadData(
        {.train = pad_.Write("x.idx", images), .train_labels = pad_.Write("y", labels)});
  }

  const Scratchpad pad_;
  const std::string images_ = IdxFile({2, 1, 3}, "abcdef");
  const std::string labels_ = IdxFile({2}, "\7\3");
};

TEST_F(DataTest, IdxIsReadPlainOrGzip) {
  for (const Data& data :
       {Must(LoadIdx(images_, labels_)), Must(LoadIdx(Gzip(images_), labels_))}) {
    EXPECT_EQ(data.train.width, 3);
    EXPECT_THAT(data.train.pixels, ElementsAre('a', 'b', 'c', 'd', 'e', 'f'));
    EXPECT_THAT(data.train.labels, ElementsAre(1, 0));
    EXPECT_THAT(data.classes, ElementsAre("3", "7"));
  }
}

TEST_F(DataTest, IdxLabelsAreFoundByNameAlsoInAFolder) {
  EXPECT_EQ(Must(LoadData({.train = WriteImages(pad_, "set/a", 30, 1)})).train.size(), 30);
  WriteImages(pad_, "set/b", 20, 2);
  EXPECT_EQ(Must(LoadData({.train = pad_.Path("set")})).train.size(), 50);
  EXPECT_ERROR(LoadData({.train = pad_.Write("x.idx", images_)}), "pass --train-labels");
}

TEST_F(DataTest, IdxCutOffAnywhereIsRefused) {
  for (const std::string& whole : {images_, Gzip(images_)}) {
    for (size_t size = 0; size < whole.size(); ++size) {
      const absl::StatusOr<Data> data = LoadIdx(whole.substr(0, size), labels_);
      EXPECT_ERROR(data, "x.idx: ");
      EXPECT_ERROR(data, "cut off");
    }
  }
}

TEST_F(DataTest, IdxThatDoesNotAddUpIsRefused) {
  EXPECT_ERROR(LoadIdx("1 3:1\n", labels_), "not an IDX file");
  EXPECT_ERROR(LoadIdx(images_ + "g", labels_), "goes on after its 2 items");
  EXPECT_ERROR(LoadIdx(images_, IdxFile({3}, "abc")), "3 labels for the 2 images");
  EXPECT_ERROR(LoadIdx(images_, images_), "holds images, not labels");
  EXPECT_ERROR(LoadIdx(labels_, labels_), "holds labels, not images");
  EXPECT_ERROR(LoadIdx(IdxFile({~0U, 2000, 2000}, "a"), labels_), "cut off");
  EXPECT_ERROR(LoadIdx(IdxFile({1, ~0U, ~0U}, "a"), labels_), "an image must have");
}

TEST_F(DataTest, AValidationLabelThatTrainingLacksIsAnErrorUnlessMapped) {
  DataOptions options{.train = pad_.Write("a.libsvm", "+1 1:1\n-1 2:1\n"),
                      .valid = pad_.Write("b.libsvm", "1 1:1\n0 2:1\n")};
  EXPECT_ERROR(LoadData(options), "b.libsvm:2: the label '0' is not in the training data");
  options.label_map = "0:-1";
  const Data data = Must(LoadData(options));
  EXPECT_THAT(data.valid.labels, ElementsAre(1, 0));
  EXPECT_THAT(data.classes, ElementsAre("-1", "+1"));
}

TEST_F(DataTest, FilesThatCannotBeTrainedOnAreRefused) {
  EXPECT_ERROR(LoadData({.train = pad_.Path("no.libsvm")}), "no.libsvm: there is no such file");
  EXPECT_ERROR(LoadData({.train = pad_.Write("a.libsvm", "\n")}), "there are no examples");
  EXPECT_ERROR(LoadData({.train = pad_.Write("b.libsvm", "1 1:1")}), "every example has the label");
  EXPECT_ERROR(LoadData({.train = pad_.Write("c.txt", "# 1 1:1")}), "pass --format");
  EXPECT_ERROR(LoadData({.train = WriteImages(pad_, "d", 30, 1), .valid = pad_.Path("b.libsvm")}),
               "are sparse, but those for training are images of 64 values");
}

TEST_F(DataTest, AValidationFractionSplitsWithoutOverlap) {
  std::string text;
  for (int i = 0; i < 100; ++i) text += std::to_string(i % 2) + " " + std::to_string(i) + ":1\n";
  const Data data = Must(LoadData({.train = pad_.Write("a.libsvm", text), .valid_fraction = 0.2}));
  std::set<uint64_t> ids(data.train.ids.begin(), data.train.ids.end());
  ids.insert(data.valid.ids.begin(), data.valid.ids.end());
  EXPECT_EQ(data.train.size(), 80);
  EXPECT_EQ(data.valid.size(), 20);
  EXPECT_EQ(ids.size(), 100);
  for (size_t i = 0; i < 20; ++i) EXPECT_EQ(data.valid.labels[i], data.valid.ids[i] % 2);
}

TEST_F(DataTest, TheContentTellsTheFormatWhereTheNameDoesNot) {
  const auto fields = [&](const char* name, const std::string& bytes) {
    const Data data = Must(LoadData({.train = pad_.Write(name, bytes)}));
    return data.schema ? data.schema->columns().size() : 0;
  };
  for (const char* name : {"train.txt", "a9a", "day_3.txt", "sparse.csv"})
    EXPECT_EQ(fields(name, "# made by hand\n-1\n+1 qid:1 3:1\n"), 0) << name;
  EXPECT_EQ(fields("part-0.gz", Gzip("0\t2:1\n1\t3:1\n")), 0);
  for (const char* name : {"train.txt", "svm_scores.csv", "idx_values"})
    EXPECT_EQ(fields(name, "Opening hours\nopens;shop;label\n9:30;a;0\n10:00;b;1\n"), 2) << name;
  for (const char* name : {"train.txt", "clicks.tsv"})
    EXPECT_EQ(fields(name, GeneratedClicks(1, 100)), 39) << name;
  EXPECT_EQ(Must(LoadData({.train = pad_.Write("images", Gzip(images_)),
                           .train_labels = pad_.Write("y", labels_)}))
                .train.width,
            3);
}

TEST_F(DataTest, SomeExamplesAreHeldOutInEveryFormatUnlessTooFew) {
  const auto sizes = [&](const std::string& path, size_t buffer = 1 << 15) {
    size_t reports = 0;
    const Data data = Must(LoadData({.train = path,
                                     .hold_out = true,
                                     .on_progress = [&] { ++reports; },
                                     .max_buffer_records = buffer}));
    EXPECT_GT(reports, 0);
    EXPECT_EQ(data.held_out, data.ValidationSource()->size() > 0);
    return std::vector{data.TrainingSource()->size(), data.ValidationSource()->size()};
  };
  EXPECT_THAT(sizes(WriteImages(pad_, "a", 600, 1)), ElementsAre(540, 60));
  EXPECT_THAT(sizes(pad_.Write("a.libsvm", SparseExamples(200, 2, 1))), ElementsAre(160, 40));
  EXPECT_THAT(sizes(pad_.Write("b.libsvm", SparseExamples(199, 2, 1))), ElementsAre(199, 0));
  const std::string clicks = pad_.Write("day_0", GeneratedClicks(1, 1000));
  for (const size_t buffer : {10, 500, 5000})
    EXPECT_THAT(sizes(clicks, buffer), ElementsAre(900, 100));
  EXPECT_EQ(HeldOutCount(1'000'000'000), 20'000);
}

TEST_F(DataTest, SkippingAheadInAShardReportsProgress) {
  const Data data = Must(LoadData({.train = pad_.Write("a.libsvm", SparseExamples(100, 2, 1))}));
  const std::shared_ptr<const Source> source = data.TrainingSource();
  size_t reports = 0;
  ShardReader reader(*source, 0, std::identity(), [&] { ++reports; });
  ASSERT_OK(reader.Seek(0, {.batch_size = 10}, 7));
  EXPECT_EQ(reports, 7);
}

TEST(DistributedSampler, ShufflesByEpochAndSeedAlone) {
  const auto order = [](size_t workers, uint64_t seed, size_t epoch) {
    DistributedSampler sampler(50, workers, 12 / workers, seed);
    sampler.StartEpoch(epoch);
    std::vector<size_t> examples;
    for (size_t turn = 0; turn < DivideRoundingUp(50, 12) * workers; ++turn) {
      const std::span<const size_t> batch = sampler.Batch(turn / workers, turn % workers);
      examples.insert(examples.end(), batch.begin(), batch.end());
    }
    return examples;
  };
  EXPECT_EQ(order(1, 0, 0), order(3, 0, 0));
  EXPECT_NE(order(1, 0, 0), order(1, 0, 1));
  EXPECT_NE(order(1, 0, 0), order(1, 1, 0));
}

}  // namespace
}  // namespace kvtrain

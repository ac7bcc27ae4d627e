#include "worker/predictor.h"

#include "tests/support/files.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

std::string Fixture(const std::string& name) {
  return KVTRAIN_FIXTURES "/" + name + ".safetensors";
}

// tests/fixtures/README.md says how each was made.
TEST(Predictor, ExportsOfEarlierReleasesGiveTheirPredictions) {
  const Predictor sparse = Must(Predictor::open(Fixture("format1-linear-libsvm")));
  EXPECT_THAT(sparse.classes(), ElementsAre("-1", "+1"));
  const std::vector<Predictor::Features> features = {{{1, 1}, {UINT64_MAX, 2}}, {{99, 1}}};
  EXPECT_TRUE(Close(Must(sparse.predict(features)),
                    std::vector{0.4645553, 0.5354447, 0.5802978, 0.4197022}, 1e-6));

  const Predictor images = Must(Predictor::open(Fixture("format1-linear-idx")));
  EXPECT_TRUE(Close(Must(images.predict(std::vector<uint8_t>{255, 0, 10, 20})),
                    std::vector{0.4149415, 0.3276320, 0.2574265}, 1e-6));

  const Predictor table = Must(Predictor::open(Fixture("format1-fm-csv")));
  EXPECT_THAT(table.columns(), ElementsAre("city", "count", "note", "price"));
  const std::vector<Predictor::Row> rows = {{"Lyon", "1", "Where is my card?", " 2.5"},
                                            {"", "NA", "", "?"}};
  EXPECT_TRUE(Close(Must(table.predict(rows)),
                    std::vector{0.0069705, 0.9930295, 0.3724502, 0.6275498}, 1e-6));
}

TEST(Predictor, TypedCellsAreTheirTexts) {
  using namespace std::string_view_literals;
  const Predictor table = Must(Predictor::open(Fixture("format1-fm-csv")));
  EXPECT_EQ(table.find_column(" Price"), 3);
  EXPECT_EQ(table.find_column("label"), std::nullopt);
  const std::vector<Predictor::Cell> cells = {"Lyon"sv,         true, "my card"sv, 0.1F,
                                              std::monostate(), NAN,  41.0,        int64_t{-3}};
  const std::vector<Predictor::Row> rows = {{"Lyon", "1", "my card", "0.1"}, {"", "", "41", "-3"}};
  EXPECT_EQ(Must(table.predict(cells)), Must(table.predict(rows)));
  EXPECT_ERROR(table.predict(std::span(cells).first(5)), "5 cells are not rows of 4");
}

// Id -1 changes in the second checkpoint, which also drops id 0.
TEST(Predictor, ACheckpointOfAnotherProgramHasOnlyItsTables) {
  const Predictor newest = Must(Predictor::open(KVTRAIN_FIXTURES "/checkpoint-version2"));
  const Predictor base =
      Must(Predictor::open(KVTRAIN_FIXTURES "/checkpoint-version2/checkpoint-000001"));
  EXPECT_EQ(newest.version(), 2);
  EXPECT_EQ(base.version(), 1);
  EXPECT_THAT(newest.tables(), ElementsAre(std::pair<const std::string, size_t>("t", 256)));
  EXPECT_THAT(Must(base.lookup("t", Ids{0, 1, UINT64_MAX})), Each(-1));
  EXPECT_THAT(Must(newest.lookup("t", Ids{0})), Each(0));
  EXPECT_THAT(Must(newest.lookup("t", Ids{1})), Each(-1));
  EXPECT_THAT(Must(newest.lookup("t", Ids{UINT64_MAX})), Each(testing::FloatNear(-1.8, 0.01)));
  EXPECT_ERROR(newest.lookup("u", {}), "no table 'u', only t");
  EXPECT_ERROR(newest.predict(std::vector<Predictor::Features>(1)), "kvtrain train");
}

TEST(Predictor, ConcurrentPredictionsEqualSerialOnes) {
  const Predictor predictor = Must(Predictor::open(Fixture("format1-fm-csv")));
  const auto predict = [&](int thread) {
    std::vector<Predictor::Row> rows(300 + thread,
                                     {"Lyon", "2", "my card", std::to_string(thread)});
    return Must(predictor.predict(rows));
  };
  const std::array serial = {predict(0), predict(1), predict(2), predict(3)};
  EXPECT_NE(serial[0].front(), serial[3].front());
  InParallel(4, [&](int thread) {
    for (int i = 0; i < 20; ++i) ASSERT_EQ(predict(thread), serial[thread]);
  });
}

TEST(Predictor, MistakesAreNamed) {
  const Predictor table = Must(Predictor::open(Fixture("format1-fm-csv")));
  EXPECT_ERROR(table.predict(std::vector<Predictor::Row>{{"a"}}), "row 0 has 1 cells, not 4");
  EXPECT_ERROR(table.predict(std::vector<Predictor::Row>{{"a", "1", "", "1,5"}}),
               "'price' holds numbers");
  EXPECT_ERROR(table.predict(std::vector<uint8_t>{1}), "not trained on images");
  EXPECT_ERROR(table.predict(std::vector<Predictor::Features>{}), "not trained on LibSVM");
  EXPECT_ERROR(Predictor::open("/no/such/model"), "/no/such/model: No such file");
}

TEST(Predictor, ADamagedModelIsAnErrorOrStillPredicts) {
  const Scratchpad pad;
  const std::string whole = ReadFile(Fixture("format1-fm-csv"));
  const std::vector<Predictor::Row> rows = {{"Lyon", "1", "my card", "2"}};
  const size_t header_bytes = 8 + LoadAt<uint64_t>(whole.data());
  Random random(0);
  int refused = 0;
  for (int i = 0; i < 300; ++i) {
    EXPECT_FALSE(
        Predictor::open(pad.Write("cut", whole.substr(0, random.Below(whole.size())))).ok());
    std::string changed = whole;
    changed[random.Below(header_bytes)] = static_cast<char>('0' + random.Below(10));
    const absl::StatusOr<Predictor> predictor = Predictor::open(pad.Write("changed", changed));
    const absl::Status status =
        predictor.ok() ? predictor->predict(rows).status() : predictor.status();
    EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    refused += status.ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace kvtrain

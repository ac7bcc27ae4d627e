#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "worker/data/batches/read_ahead.h"
#include "worker/data/load/load.h"
#include "worker/data/tabular/find_layout.h"

namespace kvtrain {
namespace {

using Numbers = std::vector<double>;

// Record i has the target i, and is written in one of the ways that trip readers that split files.
std::string AwkwardRecord(size_t number, const char* ending, Random& random) {
  std::string cell = "plain";
  if (random.Below(5) == 0) cell = absl::StrCat("\"7,0", ending, ending, "8,\"\"", ending, "\"");
  if (random.Below(150) == 0) cell = std::string(200'000, 'x');
  return absl::StrCat(random.Below(6) == 0 ? ending : "", cell, ",", number, ending);
}

// Returns the number of records.
size_t WriteAwkwardFiles(const Scratchpad& pad, Random& random) {
  size_t records = 0;
  for (size_t file = 0, files = 1 + random.Below(4); file < files; ++file) {
    const char* ending = std::array{"\n", "\r\n", "\r"}[random.Below(3)];
    std::string text = absl::StrCat("cell,y", ending);
    for (size_t left = (file == 0 ? 20 : 0) + random.Below(2) * random.Below(150); left > 0;
         --left) {
      text += AwkwardRecord(records++, ending, random);
    }
    if (random.Below(2) == 0) text.resize(text.find_last_not_of("\r\n") + 1);
    pad.Write(absl::StrCat(file, ".csv"), random.Below(2) == 0 ? Gzip(text) : text);
  }
  pad.Write("empty.csv", "");
  return records;
}

DataOptions Streamed(const std::string& path) {
  return {.train = path,
          .task = "regress",
          .label = "y",
          .max_buffer_records = 8,
          .index_limits = {3, 10}};
}

Numbers Drain(std::unique_ptr<Batches> batches, size_t batch_size) {
  Numbers targets;
  for (;;) {
    const Batch batch = Must(batches->Next());
    if (batch.examples.empty()) return targets;
    EXPECT_EQ(targets.size() % batch_size, 0) << "a batch before the last was short";
    for (const size_t example : batch.examples) targets.push_back(batch.data->targets[example]);
  }
}

template <typename Open>
Numbers OverWorkers(size_t workers, size_t batch_size, size_t examples, Open open) {
  Numbers all;
  for (size_t rank = 0; rank < workers; ++rank) {
    const Numbers own = Drain(open(DataShard{rank, workers, batch_size}), batch_size);
    EXPECT_LE(own.size(), DivideRoundingUp(examples, workers * batch_size) * batch_size);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

TEST(TableStreams, EveryRecordIsReadOnceHoweverTheFilesAreSplit) {
  for (uint64_t seed = 0; seed < 34; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Scratchpad pad;
    Numbers expected(WriteAwkwardFiles(pad, random));
    std::iota(expected.begin(), expected.end(), 0);
    DataOptions options = Streamed(pad.Path(""));
    options.valid_fraction = seed % 3 == 0 ? 0 : 0.1 + 0.7 * random.Unit();
    const Data data = Must(LoadData(options));
    ASSERT_NE(data.train_stream, nullptr);

    const size_t workers = 1 + seed % 17;
    const size_t batch_size = 1 + random.Below(7);
    Numbers seen =
        OverWorkers(workers, batch_size, data.train_stream->size(), [&](const DataShard& share) {
          return ReadAhead(data.train_stream->Shuffled(share, seed, 0), 2);
        });
    EXPECT_EQ(seen.size(), data.train_stream->size());
    if (data.valid_stream) {
      const Numbers held =
          OverWorkers(workers, batch_size, data.valid_stream->size(),
                      [&](const DataShard& share) { return data.valid_stream->InOrder(share); });
      EXPECT_TRUE(std::is_sorted(held.begin(), held.end()));
      EXPECT_NEAR(held.size(), options.valid_fraction * expected.size(), 1.5);
      seen.insert(seen.end(), held.begin(), held.end());
    }
    std::sort(seen.begin(), seen.end());
    EXPECT_EQ(seen, expected);
  }
}

TEST(TableStreams, TheOrderFollowsTheSeedAndTheEpochAndNotTheFilesSpelling) {
  const Scratchpad pad;
  const auto order = [&](const char* ending, bool gzip, uint64_t seed, size_t epoch) {
    Random random(1);
    std::string text = absl::StrCat("cell,y", ending);
    for (size_t i = 0; i < 1000; ++i) text += AwkwardRecord(i, ending, random);
    const Data data = Must(LoadData(Streamed(pad.Write("a.csv", gzip ? Gzip(text) : text))));
    return Drain(data.train_stream->Shuffled({.batch_size = 10}, seed, epoch), 10);
  };
  const Numbers first = order("\n", false, 0, 0);
  EXPECT_EQ(order("\r\n", true, 0, 0), first);
  EXPECT_EQ((std::set{first, order("\n", false, 1, 0), order("\n", false, 0, 1)}).size(), 3);
  // The file is sorted and far longer than the buffer, yet its first batches draw on all of it.
  const auto [lowest, highest] = std::minmax_element(first.begin(), first.begin() + 30);
  EXPECT_GT(*highest - *lowest, 700);
}

TEST(TableStreams, ARareClassAtTheEndOfTheFileComesThroughoutAnEpoch) {
  const Scratchpad pad;
  std::string text = "x,y\n";
  for (int i = 0; i < 2560; ++i) text += i < 2400 ? "a,0\n" : "a,1\n";
  DataOptions options = Streamed(pad.Write("a.csv", text));
  options.index_limits = {10, 300};
  const Data data = Must(LoadData(options));
  const Numbers targets = Drain(data.train_stream->Shuffled({.batch_size = 10}, 0, 0), 10);
  // At no point is the class more than one block ahead of its share, or behind.
  double lead = 0;
  for (const double target : targets) ASSERT_LE(std::abs(lead += target - 1.0 / 16), 10);
}

TEST(TableStreams, TheIndexDoesNotGrowWithTheFile) {
  const Scratchpad pad;
  std::string text = "x,y\n";
  for (int i = 0; i < 10'000; ++i) text += "a,1\n";
  const Layout layout = Must(FindLayout(pad.Write("a.csv", text), {.header_has = {{"y"}}}));
  std::vector<RecordIndex::Piece> pieces(1);
  const auto accept = [](size_t, const RowReader&) { return absl::OkStatus(); };
  ASSERT_OK(RecordIndex::Scan({layout}, {}, {3, 10}, accept, pieces));
  EXPECT_LE(pieces[0].points.size(), 11);
  const RecordIndex record_index = RecordIndex::Of({layout}, {3, 10}, pieces);
  EXPECT_EQ(record_index.records(), 10'000);
  EXPECT_THAT(record_index.blocks.size(), testing::AllOf(testing::Ge(5), testing::Le(10)));
}

TEST(TableStreams, AFileThatShrinksDuringTrainingIsAnError) {
  const Scratchpad pad;
  std::string text = "x,y\n";
  for (int i = 0; i < 100; ++i) text += "a,1\n";
  const Data data = Must(LoadData(Streamed(pad.Write("a.csv", text))));
  pad.Write("a.csv", text.substr(0, 44));
  EXPECT_ERROR(ReadAhead(data.train_stream->InOrder({.batch_size = 100}), 1)->Next(),
               "has become shorter");
}

}  // namespace
}  // namespace kvtrain

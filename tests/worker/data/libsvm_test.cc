#include <array>

#include "absl/strings/str_cat.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "worker/data/batches/distributed_sampler.h"
#include "worker/data/load/load.h"
#include "worker/data/text/line_reader.h"

namespace kvtrain {
namespace {

absl::StatusOr<Data> LoadText(const std::string& text) {
  const Scratchpad pad;
  return LoadData({.train = pad.Write("data.libsvm", text)});
}

TEST(LibSvm, ReadsAlikeHoweverItWasSaved) {
  const std::string clean = "1 2:0.5 7:-3\n0\n1 0:1\n";
  for (const std::string& text : std::vector<std::string>{
           clean,
           Gzip(clean),
           Gzip("1 2:0.5 7:-3\n") + Gzip("0\n1 0:1\n"),
           "\xEF\xBB\xBF" + clean,
           "1 2:0.5 7:-3\n0\n1 0:1",
           "1 2:0.5 7:-3\r\n0\r\n1 0:1\r\n",
           "1 2:0.5 7:-3\r0\r1 0:1\r",
           "\n\n1 2:0.5 7:-3 \n \t\n  0\n1 0:1\n\n",
           "# made by hand\n1 2:0.5 7:-3 # first, of three\n0#\n1 0:1\n",
           "1 qid:4 2:0.5 7:-3\n0 qid:4\n1 qid:5 0:1\n",
           "1\t7:-3\t2:0.5\n0\n1\t0:1\n",
           "+1 2:.5 7:-3e0\n-1\n1.0 0:+1\n",
           "2 2:0.5 7:-3\n1\n2 0:1\n",
       }) {
    SCOPED_TRACE(text);
    const absl::StatusOr<Data> data = LoadText(text);
    ASSERT_OK(data);
    EXPECT_THAT(data->train.labels, ElementsAre(1, 0, 1));
    EXPECT_THAT(data->train.offsets, ElementsAre(0, 2, 2, 3));
    EXPECT_THAT(data->train.ids, ElementsAre(2, 7, 0));
    EXPECT_THAT(data->train.values, ElementsAre(0.5, -3, 1));
  }
}

TEST(LibSvm, AMistakeIsRefusedWithFileAndLine) {
  for (const auto& [line, error] : std::vector<std::pair<std::string, std::string>>{
           {"39,7,13,0", "'39,7,13,0' is not one label; this looks like CSV"},
           {"39, State-gov, 77516", "'39,' is not one label; this looks like CSV"},
           {"1;2;3", "'1;2;3' is not one label"},
           {"1\t2\t3", "'2' is not ID:VALUE"},
           {"cat 1:1", "the label 'cat' is not a whole number"},
           {"0.5 1:1", "the label '0.5' is not a whole number"},
           {"3:1 4:1", "the line has no label"},
           {"1 3:", "the value in '3:'"},
           {"1 3:0,5", "the value in '3:0,5'"},
           {"1 3:nan", "the value in '3:nan'"},
           {"1 3:1e39", "the value in '3:1e39'"},
           {"1 -3:1", "the id in '-3:1'"},
           {"1 3.0:1", "the id in '3.0:1'"},
           {"1 1e3:1", "the id in '1e3:1'"},
           {"1 18446744073709551616:1", "the id in"},
           {"1 3:1 4:1 3:2", "the id 3 appears twice"},
           {std::string("1\0 \0", 4), "the line holds a zero byte"},
       }) {
    EXPECT_ERROR(LoadText("0 1:1\r\n\r\n" + line + "\n1 1:1\n"), "data.libsvm:3: " + error);
  }
}

TEST(LibSvm, AGzipFileThatIsCutOffOrDamagedIsRefused) {
  const std::string whole = Gzip(SparseExamples(300, 2, 1));
  for (size_t size = 2; size < whole.size(); size += size + 16 < whole.size() ? 97 : 1) {
    EXPECT_ERROR(LoadText(whole.substr(0, size)), "the gzip data is cut off") << size;
  }
  std::string damaged = whole;
  damaged[damaged.size() - 6] ^= 1;
  EXPECT_ERROR(LoadText(damaged), "the gzip data is damaged");
}

TEST(LibSvm, ALinePastTheLimitIsRefused) {
  EXPECT_ERROR(LoadText("0\n" + std::string(LineReader::kMaxLineBytes + 1, '1')),
               "data.libsvm:2: the line is longer than 64 MiB");
}

TEST(LibSvm, EveryRecordIsDealtOnceToAnyNumberOfWorkers) {
  // Record i's first id is i. One record is longer than the reader's buffer.
  constexpr size_t kRecords = 211;
  std::array<std::string, 2> texts;
  for (size_t i = 0; i < kRecords; ++i) {
    std::string& text = texts[i < 100 ? 0 : 1];
    absl::StrAppend(&text, i % 2, " ", i, ":1");
    for (size_t id = 1000; i == 50 && id < 100'000; ++id) absl::StrAppend(&text, " ", id, ":1");
    if (i != 99) text += std::array{"\n", "\r\n", "\n\n"}[i % 3];
  }
  const Scratchpad pad;
  pad.Write("parts/0.libsvm", texts[0]);
  pad.Write("parts/1.libsvm", "");
  pad.Write("parts/2.libsvm.gz", Gzip(texts[1]));
  pad.Write("parts/_SUCCESS", "done");
  const Dataset data = Must(LoadData({.train = pad.Path("parts")})).train;
  EXPECT_EQ(Must(LoadData({.train = pad.Path("parts/*.libsvm*")})).train.ids, data.ids);

  for (size_t workers = 1; workers <= 17; ++workers) {
    DistributedSampler sampler(data.size(), workers, 5, workers);
    sampler.StartEpoch(0);
    std::vector<int> seen(kRecords);
    for (size_t turn = 0; turn < DivideRoundingUp(data.size(), 5 * workers) * workers; ++turn) {
      for (const size_t example : sampler.Batch(turn / workers, turn % workers)) {
        ++seen.at(data.ids[data.offsets[example]]);
      }
    }
    EXPECT_THAT(seen, Each(1)) << workers;
  }
}

TEST(LibSvm, ACrLfSplitBetweenTwoReadsIsOneLineEnd) {
  const std::string first = "0 1:1 #" + std::string((256 << 10) - 8, '-') + "\r\n";
  EXPECT_ERROR(LoadText(first + "x\r\n"), "data.libsvm:2: ");
}

}  // namespace
}  // namespace kvtrain

#include <barrier>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "worker/data/load/load.h"

namespace kvtrain {
namespace {

struct WorkerLoad {
  absl::StatusOr<Data> data;
  // Reading reports progress after every so many records.
  size_t progress = 0;
};

// `lost` is the rank of a worker whose part never reaches the others.
std::vector<WorkerLoad> LoadTogether(const DataOptions& options, size_t workers,
                                     size_t lost = SIZE_MAX) {
  std::vector<WorkerLoad> loads(workers);
  std::vector<std::vector<uint8_t>> sent(workers);
  std::barrier round(static_cast<ptrdiff_t>(workers));
  const auto load = [&](size_t rank) {
    const auto all_gather = [&, rank](const nlohmann::json& own) {
      sent[rank] = nlohmann::json::to_cbor(rank == lost ? nlohmann::json() : own);
      round.arrive_and_wait();
      std::vector<nlohmann::json> all;
      all.reserve(workers);
      for (const std::vector<uint8_t>& bytes : sent)
        all.push_back(nlohmann::json::from_cbor(bytes));
      round.arrive_and_wait();
      return all;
    };
    DataOptions own = options;
    own.on_progress = [&loads, rank] { ++loads[rank].progress; };
    own.readers = {rank, workers, all_gather, /*min_bytes=*/0};
    loads[rank].data = LoadData(own);
  };
  std::vector<std::thread> threads;
  threads.reserve(workers);
  for (size_t rank = 0; rank < workers; ++rank) threads.emplace_back(load, rank);
  for (std::thread& thread : threads) thread.join();
  return loads;
}

// All that training depends on.
auto Outcome(const Data& data) {
  const auto source = data.TrainingSource();
  const auto batches = source->Shuffled({.batch_size = source->size()}, 1, 0);
  const Dataset all = *Must(batches->Next()).data;
  return std::tuple(data.schema.value_or(Schema()).ToJson(), data.classes, data.notes,
                    data.fingerprint, data.ValidationSource()->size(), all.labels, all.ids,
                    all.values, all.numbers, all.weights);
}

std::string VariedTable(size_t records, const char* ending, Random& random) {
  std::string text = absl::StrCat("id;amount;day;tags;w;label", ending);
  for (size_t i = 0; i < records; ++i) {
    absl::StrAppendFormat(&text, "%c%d;%d,%03d;%d/%d/2024;t%d|t%d;%d;%s%s",
                          "uU"[random.Below(500) / 499], random.Below(3000),
                          static_cast<int>(std::exp(7 * random.Unit())), random.Below(1000),
                          1 + random.Below(28), 1 + random.Below(12), random.Below(9),
                          random.Below(9), random.Below(5),
                          i > records / 2 && i % 3 == 0 ? "late"
                          : i % 2                       ? "yes"
                                                        : "no",
                          ending);
  }
  return text;
}

DataOptions SmallLimits(const std::string& path) {
  return {.train = path, .max_buffer_records = 64, .index_limits = {100, 20}};
}

TEST(FirstPass, AnyNumberOfWorkersFindWhatOneDoes) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Scratchpad pad;
    for (size_t file = 0; file <= seed / 2; ++file) {
      const std::string text =
          VariedTable(1000 + random.Below(6000), seed % 2 == 0 ? "\n" : "\r\n", random);
      pad.Write(absl::StrCat(file, ".csv"), file == 1 ? Gzip(text) : file == 2 ? Zstd(text) : text);
    }
    DataOptions options = SmallLimits(pad.Path(""));
    options.weight = "w";
    if (seed % 3 == 0) options.valid_after = "day=2024-11-01";
    const auto expected = Outcome(Must(LoadData(options)));
    for (const WorkerLoad& load : LoadTogether(options, 2 + seed)) {
      ASSERT_OK(load.data.status());
      EXPECT_TRUE(Outcome(*load.data) == expected);
    }
  }
}

TEST(FirstPass, EachOfFourWorkersReadsAQuarter) {
  const Scratchpad pad;
  Random random(0);
  for (const std::string& path : {pad.Write("a.csv", VariedTable(40'000, "\n", random)),
                                  pad.Write("a.libsvm", SparseExamples(40'000, 3, 0))}) {
    const WorkerLoad alone = std::move(LoadTogether(SmallLimits(path), 1).front());
    ASSERT_OK(alone.data.status());
    ASSERT_NE(alone.data->train_stream, nullptr);
    for (const WorkerLoad& load : LoadTogether(SmallLimits(path), 4)) {
      EXPECT_LE(3 * load.progress, alone.progress);
      EXPECT_TRUE(Outcome(load.data.value()) == Outcome(*alone.data));
    }
  }
}

TEST(FirstPass, ALostWorkerOrACutWithinQuotesChangesNothing) {
  const Scratchpad pad;
  std::string text = "x,label\n";
  for (int i = 0; i < 100; ++i) absl::StrAppend(&text, "a,", i % 2, "\n");
  const DataOptions plain = SmallLimits(pad.Write("plain.csv", text));
  const DataOptions quoted =
      SmallLimits(pad.Write("quoted.csv", absl::StrCat(text, "\"", text, text, "\",1\n")));
  for (const auto& [options, lost] : {std::pair(plain, size_t{1}), {quoted, SIZE_MAX}}) {
    for (const WorkerLoad& load : LoadTogether(options, 3, lost))
      EXPECT_TRUE(Outcome(load.data.value()) == Outcome(Must(LoadData(options))));
  }
}

TEST(FirstPass, EveryWorkerNamesTheLineOfABadRecord) {
  const Scratchpad pad;
  for (const auto& [bad, error] : {std::pair("1,0,0", "a.csv:902: the record has 3 cells"),
                                   {"7%,0", "a.csv:902: column 'x' holds numbers, but '7%'"}}) {
    std::string text = "x,label\n";
    for (int i = 0; i < 1000; ++i)
      absl::StrAppend(&text, i == 900 ? bad : absl::StrCat(i, ",", i % 2), "\n");
    for (const WorkerLoad& load : LoadTogether(SmallLimits(pad.Write("a.csv", text)), 4))
      EXPECT_ERROR(load.data, error);
  }
}

TEST(CompressedFiles, ALargeOneIsShuffledAsThePlainOneIs) {
  const Scratchpad pad;
  Random random(0);
  const std::string text = VariedTable(90'000, "\n", random);
  ASSERT_GT(text.size(), 2'500'000) << "a shorter zstd file needs no copy";
  const size_t half = text.size() / 2;
  const auto outcome = [&](const std::string& bytes) {
    return Outcome(Must(LoadData(SmallLimits(pad.Write("a.csv", bytes)))));
  };
  const auto expected = outcome(text);
  EXPECT_TRUE(outcome(Zstd(text)) == expected);
  EXPECT_TRUE(outcome(Gzip(text.substr(0, half)) + Gzip(text.substr(half))) == expected);
  const std::string whole = Zstd(text.substr(0, 5000));
  EXPECT_ERROR(LoadData({.train = pad.Write("a.csv", whole.substr(0, whole.size() - 9))}),
               "cut off");
}

TEST(Partitions, FoldersBelowThePathAreColumns) {
  const Scratchpad pad;
  for (const char* folder :
       {"run=1/city=S%C3%A3o%20Paulo", "run=1/city=__HIVE_DEFAULT_PARTITION__"}) {
    std::filesystem::create_directories(pad.Path(folder));
    pad.Write(absl::StrCat(folder, "/part-0.csv"), "x,label\n1,0\n2,1\n");
  }
  pad.Write("run=1/_SUCCESS", "");
  const Data expected = Must(LoadData(
      {.train = pad.Write("a.csv", "city,x,label\nSão Paulo,1,0\nSão Paulo,2,1\n,1,0\n,2,1\n")}));
  for (const char* pattern : {"run=1", "run=1/*/*.csv"})
    EXPECT_EQ(Must(LoadData({.train = pad.Path(pattern)})).train.ids, expected.train.ids)
        << pattern;
}

}  // namespace
}  // namespace kvtrain

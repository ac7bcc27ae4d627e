#include <numeric>
#include <thread>

#include "tests/support/job.h"

namespace kvtrain {
namespace {

Ids IdsFrom(uint64_t first, size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

TEST(TableLimits, ARowReadsAsZerosUntilEnoughStepsHavePushedToIt) {
  RunJob({.workers = 2}, [](KVStore& kv) {
    Table table = Must(kv.table("t", {.dim = 1, .optimizer = optim::SGD{.lr = 0}, .min_count = 3}));
    Floats row(1);
    for (int step = 1; step <= 3; ++step) {
      ASSERT_OK(table.push(Ids{7, 7}, Floats{1, 1}));
      ASSERT_OK(table.pull(Ids{7}, row));
      EXPECT_EQ(row[0] != 0, step == 3);
      EXPECT_EQ(Must(table.size()), step / 3);
    }
    EXPECT_ERROR(kv.table("u", {.dim = 1, .max_rows = 0}).status(), "must be above 0");
    EXPECT_ERROR(kv.table("t", {.dim = 1}).status(), "min_count 3");
  });
}

TEST(TableRows, AreAssignedErasedFoundAndScannedInSignedOrder) {
  RunJob({}, [](KVStore& kv) {
    Table table = Must(kv.table("t", {.dim = 1, .min_count = 3, .dtype = DType::kBFloat16}));
    ASSERT_OK(table.assign(Ids{5, UINT64_MAX, 2, 9}, Floats{1, 2, 3, 4}));
    ASSERT_OK(table.erase(Ids{9, 8, 9}));
    EXPECT_EQ(Must(table.contains(Ids{9, 2, 2, 8})), (std::vector{false, true, true, false}));
    TableScan scan = Must(table.scan(2));
    const TableContents first = Must(scan.next());
    EXPECT_EQ(first.ids, (Ids{UINT64_MAX, 2}));
    EXPECT_EQ(first.rows, (Floats{2, 3}));
    EXPECT_EQ(Must(scan.next()).ids, Ids{5});
    EXPECT_EQ(Must(scan.next()).ids, Ids{});
    EXPECT_ERROR(table.scan(0).status(), "batch_size");
    EXPECT_ERROR(kv.table("u", {.dim = 1, .dtype = DType::kFloat16}).status(), "fp32 or bf16");
  });
}

TEST(TableLimits, ACompressedBoundedTableIsTheSameOnAnyServersAndThreads) {
  const auto train = [](int servers, int threads) {
    TableContents result;
    RunJob({.workers = 2, .servers = servers, .limits = {.threads = threads}}, [&](KVStore& kv) {
      Table table = Must(kv.table("t", {.dim = 16,
                                        .optimizer = optim::Adagrad{},
                                        .compression = {Compression::Type::kTwoBitAuto},
                                        .min_count = 2,
                                        .ttl_steps = 6,
                                        .max_rows = 3000}));
      Random random(kv.rank());
      Ids ids(2000);
      Floats rows(ids.size() * 16);
      for (int step = 0; step < 12; ++step) {
        for (uint64_t& id : ids) id = random.Below(10'000);
        ASSERT_OK(table.pull(ids, rows));
        for (float& value : rows) value += random.Uniform(1);
        ASSERT_OK(table.push(ids, rows));
      }
      if (kv.rank() == 0) result = Must(table.contents());
      EXPECT_GT(kv.stats().bytes_saved, kv.stats().bytes_pushed);
    });
    return result;
  };
  const TableContents one = train(1, 1);
  EXPECT_EQ(one.ids.size(), 3000);
  for (const TableContents& other : {train(3, 1), train(2, 3)}) {
    EXPECT_EQ(other.ids, one.ids);
    EXPECT_TRUE(SameBits(other.rows, one.rows));
  }
}

TEST(TableLimits, CompressedRowsArePulledAsBFloat16UnlessExact) {
  RunJob({}, [](KVStore& kv) {
    ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBitAuto}));
    Table whole = Must(kv.table("whole", {.dim = 2}));
    Table small = Must(kv.table("small", {.dim = 2,
                                          .optimizer = optim::SGD{.lr = 0.1},
                                          .init = TableOptions::Init::kZeros,
                                          .compression = {Compression::Type::kTwoBitAuto}}));
    Floats rows(2);
    ASSERT_OK(whole.push(Ids{1}, Floats{0.1, 0.3}));
    ASSERT_OK(whole.pull(Ids{1}, rows));
    EXPECT_EQ(rows, (Floats{0.1, 0.3}));

    ASSERT_OK(small.push(Ids{1, 2}, Floats{1, -1, NAN, 1}));
    ASSERT_OK(small.pull(Ids{1}, rows));
    EXPECT_EQ(rows, (Floats{-0.10009765625, 0.10009765625}));
    ASSERT_OK(small.pull(Ids{1}, rows, true, {.exact = true}));
    EXPECT_EQ(rows, (Floats{-0.1, 0.1}));
    ASSERT_OK(small.pull(Ids{2}, rows));
    EXPECT_EQ(rows, (Floats{0, 0}));
    EXPECT_EQ(kv.stats().nonfinite_blocks, 1);
  });
}

TEST(TableLimits, PastItsMemoryAServerRefusesNewRowsAndKeepsTheOld) {
  RunJob({.servers = 1, .limits = {.memory = 100'000}}, [](KVStore& kv) {
    Table table = Must(kv.table(
        "t", {.dim = 1, .optimizer = optim::SGD{.lr = 1}, .init = TableOptions::Init::kZeros}));
    const Ids old_ids = IdsFrom(0, 1000);
    ASSERT_OK(table.push(old_ids, Floats(1000, -1)));
    ASSERT_OK(table.push(IdsFrom(1000, 10'000), Floats(10'000, -1)));
    const absl::Status refused = kv.barrier();
    EXPECT_TRUE(absl::IsResourceExhausted(refused));
    EXPECT_THAT(std::string(refused.message()),
                testing::ContainsRegex("table 't': a server uses [0-9]+ of the 100000 bytes"));
    EXPECT_ERROR(kv.init("dense", Floats(100'000)), "of the 100000 bytes");

    Floats rows(1000);
    ASSERT_OK(table.push(old_ids, Floats(1000, -1)));
    ASSERT_OK(table.pull(old_ids, rows));
    EXPECT_EQ(rows, Floats(1000, 2));
    EXPECT_LT(Must(table.size()), 100'000 / 32);
  });
}

TEST(TableLimits, ABoundedTableTakesAnEndlessStreamInFixedMemory) {
  RunJob({.servers = 1, .limits = {.memory = 1'000'000}}, [](KVStore& kv) {
    Table table = Must(kv.table("t", {.dim = 1, .min_count = 2, .max_rows = 1000}));
    for (uint64_t step = 0; step < 200; ++step) {
      ASSERT_OK(table.push(IdsFrom(500 * step, 2000), Floats(2000, 1)));
    }
    EXPECT_EQ(Must(table.size()), 1000);
  });
}

TEST(CallGroup, LookupsInAllTablesShareOneMessageToEachServer) {
  RunJob({.servers = 2}, [](KVStore& kv) {
    std::vector<Table> tables;
    for (const char* name : {"a", "b", "c"}) tables.push_back(Must(kv.table(name, {.dim = 1})));
    std::vector<Floats> rows(3, Floats(100));
    std::vector<Future> pulls(3);
    const uint64_t before = kv.stats().messages;
    {
      const CallGroup group = kv.group_calls();
      for (size_t i = 0; i < 3; ++i) {
        pulls[i] = tables[i].pull_async(IdsFrom(0, 100), rows[i]);
        std::this_thread::sleep_for(5ms);
      }
    }
    for (Future& pull : pulls) ASSERT_OK(pull.wait());
    EXPECT_EQ(kv.stats().messages - before, 2);

    const CallGroup group = kv.group_calls();
    EXPECT_OK(tables[0].pull(IdsFrom(0, 100), rows[0]));
  });
}

}  // namespace
}  // namespace kvtrain

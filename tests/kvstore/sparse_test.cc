#include <numeric>

#include "tests/support/job.h"

namespace kvtrain {
namespace {

// A push subtracts its gradient from a row of zeros.
TableOptions Subtracting(size_t dim) {
  return {.dim = dim, .optimizer = optim::SGD{.lr = 1}, .init = TableOptions::Init::kZeros};
}

Floats RowsOf(Table& table, const Ids& ids, size_t dim, bool create = true) {
  Floats rows(ids.size() * dim, NAN);
  EXPECT_OK(table.pull(ids, rows, create));
  return rows;
}

TEST(Sparse, EmptyPushesAndPullsWorkAndSoDoFewerRowsThanServers) {
  RunJob({.workers = 2, .servers = 3}, [](KVStore& kv) {
    Table table = Must(kv.table("t", Subtracting(2)));
    ASSERT_OK(table.push({}, Floats()));
    EXPECT_THAT(RowsOf(table, {}, 2), IsEmpty());
    ASSERT_OK(kv.rank() == 0 ? table.push(Ids{9}, Floats{1, 2}) : table.push({}, Floats()));
    EXPECT_THAT(RowsOf(table, {9}, 2), ElementsAre(-1, -2));
    EXPECT_EQ(Must(table.size()), 1);
  });
}

TEST(Sparse, RepeatedIdsGiveOneUpdateARow) {
  RunJob({}, [](KVStore& kv) {
    // Adagrad's first step is the rate, whatever the gradient; a second one would show.
    TableOptions options = Subtracting(1);
    options.optimizer = optim::Adagrad{.lr = 1};
    Table table = Must(kv.table("t", options));
    ASSERT_OK(table.push(Ids{5, 2, 5, 5}, Floats{1, -7, 1, 1}));
    EXPECT_THAT(RowsOf(table, {5, 2, 5, 5}, 1), ElementsAre(-1, 1, -1, -1));
    ASSERT_OK(table.push(Ids{5}, Floats{4}));
    EXPECT_THAT(RowsOf(table, {5}, 1), ElementsAre(-1 - 4.0F / 5));
  });
}

TEST(Sparse, IdsThatWouldCollideAsFloatsOrIntsStayDistinct) {
  RunJob({}, [](KVStore& kv) {
    const Ids ids = {
        0, 2, 1 << 24, (1 << 24) + 1, (1ULL << 32) + 2, 1ULL << 53, (1ULL << 53) + 1, ~0ULL};
    Table table = Must(kv.table("t", Subtracting(1)));
    ASSERT_OK(table.push(ids, Floats{-1, -2, -3, -4, -5, -6, -7, -8}));
    const TableContents contents = Must(table.contents());
    EXPECT_EQ(contents.ids, ids);
    EXPECT_THAT(contents.rows, ElementsAre(1, 2, 3, 4, 5, 6, 7, 8));
  });
}

TEST(Sparse, APullStoresNothingAndFirstValuesDependOnSeedNameAndIdAlone) {
  Ids ids(500);
  std::iota(ids.begin(), ids.end(), 0);
  const auto first_rows = [&](int servers, uint64_t seed, const std::string& name) {
    Floats rows;
    RunJob({.servers = servers, .options = {.seed = seed}}, [&](KVStore& kv) {
      Table table = Must(kv.table(name, {.dim = 8, .optimizer = optim::SGD{}, .init_scale = 2}));
      rows = RowsOf(table, ids, 8);
      EXPECT_THAT(RowsOf(table, ids, 8, /*create=*/false), Each(0));
      EXPECT_EQ(Must(table.size()), 0);
      ASSERT_OK(table.push(ids, Floats(rows.size())));
      EXPECT_EQ(RowsOf(table, ids, 8, /*create=*/false), rows);
      EXPECT_EQ(Must(table.size()), ids.size());
    });
    return rows;
  };
  const Floats rows = first_rows(1, 0, "t");
  EXPECT_NEAR(std::inner_product(rows.begin(), rows.end(), rows.begin(), 0.0) / 4000, 4, 0.3);
  EXPECT_EQ(first_rows(3, 0, "t"), rows);
  EXPECT_NE(first_rows(1, 1, "t"), rows);
  EXPECT_NE(first_rows(1, 0, "u"), rows);
}

TEST(Sparse, AFixedShapeKeyTakesRowsAndRefusesThoseOutsideIt) {
  // All four rows are in one chunk, and so on one server.
  RunJob({.workers = 2, .servers = 3}, [](KVStore& kv) {
    const Floats matrix = {1, 2, 0, 0, 5, 6, 7, 8};
    ASSERT_OK(
        kv.init("e", kv.rank() == 0 ? matrix : Floats(8), {.shape = {4, 2}, .row_sparse = true}));
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1, .momentum = 0.5}));
    Floats rows(4);
    EXPECT_ERROR(kv.push("e", RowSparse{Ids{0, 4}, rows}),
                 "key 'e' has 4 rows, so it has no row 4");
    EXPECT_ERROR(kv.row_sparse_pull("e", Ids{0, 4}, rows), "no row 4");
    EXPECT_EQ(Pulled(kv, "e", 8), matrix);

    ASSERT_OK(kv.push("e", RowSparse{Ids{1, static_cast<uint64_t>(2 + kv.rank())}, Floats(4, 1)}));
    ASSERT_OK(kv.row_sparse_pull("e", Ids{3, 1}, rows));
    EXPECT_THAT(rows, ElementsAre(6, 7, -2, -2));
    // Rows that a step does not touch get no momentum step.
    ASSERT_OK(kv.push("e", RowSparse{Ids{1}, Floats(2)}));
    EXPECT_THAT(Pulled(kv, "e", 8), ElementsAre(1, 2, -3, -3, 4, 5, 6, 7));
    Floats whole(8);
    ASSERT_OK(kv.pushpull("e", whole, whole));
    EXPECT_THAT(whole, ElementsAre(1, 2, -3.5, -3.5, 3.5, 4.5, 5.5, 6.5));
  });
}

TEST(Sparse, RowSparseKeysOfOtherTypesSpanChunks) {
  RunJob({.servers = 3, .options = {.chunk_bytes = 1024}}, [](KVStore& kv) {
    const InitOptions shape{.shape = {5000, 3}, .row_sparse = true};
    std::vector<double> doubles(15'000, 1);
    std::vector<Float16> halves(15'000, ToFloat16(1));
    ASSERT_OK(kv.init("doubles", doubles, shape));
    ASSERT_OK(kv.init("halves", halves, shape));
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 0.25, .momentum = 0.5}));
    ASSERT_OK(kv.push("doubles", RowSparse{Ids{4999}, std::vector<double>(3, 0x1p-48)}));
    ASSERT_OK(kv.push("halves", RowSparse{Ids{4999}, std::span(halves).first(3)}));
    ASSERT_OK(kv.pull("doubles", doubles));
    ASSERT_OK(kv.pull("halves", halves));
    for (size_t i = 0; i < doubles.size(); ++i) {
      ASSERT_EQ(doubles[i], i / 3 == 4999 ? 1 - 0x1p-50 : 1);
      ASSERT_EQ(ToFloat(halves[i]), i / 3 == 4999 ? 0.75 : 1);
    }
  });
}

}  // namespace
}  // namespace kvtrain

#include <cstring>

#include "kvstore/checkpoint/export.h"
#include "tests/checkpoint/toy_run.h"

namespace kvtrain {
namespace {

template <typename T>
std::vector<T> ValuesIn(const TensorFile& file, const std::string& name, const char* dtype,
                        const std::vector<uint64_t>& shape) {
  const auto bytes = Must(file.BytesOf(name, dtype, shape));
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// tests/fixtures/README.md says how the checkpoint was made. The values follow from that.
TEST(Format, VersionOneLoadsWithItsOptimizerStateResidualsAndCounts) {
  RunJob({}, [&](KVStore& kv) {
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1, .momentum = 0.5}));
    ASSERT_OK(kv.init("w", Floats(2)));
    ASSERT_OK(kv.init("view", Floats(1024)));
    ASSERT_OK(kv.set_gradient_compression(Must(Compression::named("2bit", 1)), {"w"}));
    ASSERT_OK(kv.set_gradient_compression(Must(Compression::named("2bit-auto")), {"view"}));
    Table table = Must(kv.table(
        "tä", {.dim = 1, .init = TableOptions::Init::kZeros, .min_count = 2, .ttl_steps = 2}));
    EXPECT_EQ(Must(kv.load(KVTRAIN_FIXTURES "/checkpoint-version1")), R"({"step": 2})");
    EXPECT_THAT(Pulled(kv, "w", 2), ElementsAre(9, 22.5));
    EXPECT_THAT(Pulled(kv, "view", 1024), Each(1 - 2.5));
    EXPECT_THAT(Pulled(kv, "view", 1024, {.exact = true}), Each(1 - 2.5 - 0x1p-10));

    ASSERT_OK(kv.push("w", Floats{0.5, 0}));
    EXPECT_THAT(Pulled(kv, "w", 2), ElementsAre(7.5, 23.25));
    ASSERT_OK(table.push(Ids{5, UINT64_MAX}, Floats{1, 1}));
    EXPECT_THAT(Must(table.contents()).ids, ElementsAre(5, 6, UINT64_MAX));
    EXPECT_THAT(Must(table.contents()).rows, ElementsAre(-1, -3, -4));
    ASSERT_OK(table.push({}, Floats()));
    EXPECT_THAT(Must(table.contents()).ids, ElementsAre(5, UINT64_MAX));
  });
}

TEST(Format, ALaterVersionIsRefusedRatherThanPassedOver) {
  std::string text = checkpoint::Manifest().ToText();
  text.replace(text.find("\"version\": 2"), 12, "\"version\": 3");
  EXPECT_ERROR(checkpoint::Manifest::Parse(text), "does not match its checksum");
  const size_t covered = text.size() - 20;
  text.replace(covered, 16, checkpoint::ChecksumOf({text.data(), covered}));
  const absl::Status status = checkpoint::Manifest::Parse(text).status();
  EXPECT_ERROR(status, "format version 3");
  EXPECT_FALSE(absl::IsDataLoss(status));
}

TEST(Export, HoldsExactValuesInEachKeysTypeAndTablesBySignedId) {
  const Scratchpad pad;
  const Ids ids = {0, 2, (1 << 24) + 1, (1ULL << 32) + 2, (1ULL << 53) + 1, UINT64_MAX};
  Floats exact;
  RunJob(ToyRun::JobOf(1, 2), [&](KVStore& kv) {
    Table table = Must(kv.table("users", {.dim = 1, .reduction = true}));
    ASSERT_OK(table.push(ids, Floats{1, 2, 3, 4, 5, 6}));
    ASSERT_OK(kv.init("doubles", std::vector{0.1, 0.2}, {.shape = {2, 1}}));
    const std::array one = {Float16{0x3c00}};
    ASSERT_OK(kv.init("halves", one));
    ASSERT_OK(kv.init("holes", Floats{0, 7, 0}, {.shape = {3, 1}, .row_sparse = true}));
    ToyRun(kv).Train(0, 3);
    exact = Pulled(kv, "auto", ToyRun::kValues, {.exact = true});
    ASSERT_OK(kv.save(pad.Path("c"), {R"({"model_metadata": {"model": "toy"},
        "omitted_keys": ["sum"],
        "tensors": {"mean": {"shape": [2], "values": [0.5, 2]},
                    "count": {"shape": [], "dtype": "I64", "base64": "AwAAAAAAAAA="}}})"}));
  });
  ASSERT_OK(checkpoint::Export(pad.Path("c/checkpoint-000001"), pad.Path("out")));
  const TensorFile file = Must(TensorFile::Open(pad.Path("out")));
  EXPECT_TRUE(SameBits(ValuesIn<float>(file, "auto", "F32", {ToyRun::kValues}), exact));
  EXPECT_THAT(ValuesIn<double>(file, "doubles", "F64", {2, 1}), ElementsAre(0.1, 0.2));
  EXPECT_THAT(ValuesIn<uint16_t>(file, "halves", "F16", {1}), ElementsAre(0x3c00));
  EXPECT_THAT(ValuesIn<float>(file, "holes", "F32", {3, 1}), ElementsAre(0, 7, 0));
  EXPECT_THAT(ValuesIn<uint64_t>(file, "users.ids", "I64", {6}),
              ElementsAre(ids[5], ids[0], ids[1], ids[2], ids[3], ids[4]));
  EXPECT_THAT(ValuesIn<float>(file, "users.rows", "F32", {6, 1}), ElementsAre(6, 1, 2, 3, 4, 5));
  EXPECT_THAT(ValuesIn<float>(file, "mean", "F32", {2}), ElementsAre(0.5, 2));
  EXPECT_THAT(ValuesIn<int64_t>(file, "count", "I64", {}), ElementsAre(3));
  EXPECT_THAT(file.ShapeOf("sum"), IsEmpty());
  EXPECT_EQ(file.metadata().at("model"), "toy");
}

}  // namespace
}  // namespace kvtrain

// A small training run that uses every kind of state that a checkpoint holds.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/manifest.h"
#include "tests/support/files.h"
#include "tests/support/job.h"

namespace kvtrain {

class ToyRun {
 public:
  static constexpr size_t kValues = 1100;
  static constexpr size_t kRows = 40;
  static constexpr size_t kDim = 4;

  // Several chunks for each key.
  static Job JobOf(int workers, int servers) {
    return {.workers = workers, .servers = servers, .options = {.seed = 5, .chunk_bytes = 2048}};
  }

  // `evicts` makes its table's rows depend on the number of partitions.
  explicit ToyRun(KVStore& kv, bool evicts = true)
      : kv_(kv),
        table_(Must(kv.table("table", {.dim = kDim,
                                       .compression = {Compression::Type::kTwoBitAuto},
                                       .min_count = 2,
                                       .ttl_steps = 9,
                                       .max_rows = evicts ? std::optional(60) : std::nullopt}))) {
    EXPECT_OK(kv.set_optimizer(optim::Adam{.lr = 0.01}));
    for (const auto& [key, codec] : kDenseKeys) {
      const bool sums = key == std::string("sum");
      EXPECT_OK(kv.init(key, RandomFloats(kValues, 1), {.reduction = sums}));
      EXPECT_OK(kv.set_gradient_compression(Must(Compression::named(codec, 2)), {key}));
    }
    EXPECT_OK(kv.init("sparse", RandomFloats(kRows * kDim, 2),
                      {.shape = {kRows, kDim}, .row_sparse = true}));
  }

  // Gradients depend on what the worker sees, so that any difference spreads.
  void Train(int from, int to) {
    for (int step = from; step < to; ++step) {
      Random random = Random(step).Fork(kv_.rank());
      for (const auto& [key, codec] : kDenseKeys) {
        Floats gradient = Pulled(kv_, key, kValues);
        for (float& value : gradient) value = value / 4 + random.Normal(1);
        EXPECT_OK(kv_.pushpull(key, gradient, gradient));
      }
      Ids ids(12);
      for (uint64_t& id : ids) id = random.Bits() % kRows;
      Floats rows(ids.size() * kDim);
      EXPECT_OK(kv_.row_sparse_pull("sparse", ids, rows));
      EXPECT_OK(kv_.push("sparse", RowSparse{ids, rows}));
      for (uint64_t& id : ids) id = -(random.Bits() % 100);
      EXPECT_OK(table_.pull(ids, rows));
      for (float& value : rows) value += random.Normal(1);
      EXPECT_OK(table_.push(ids, rows));
    }
  }

  // The exact values, and those that workers see.
  Floats Values() {
    Floats all = Pulled(kv_, "sparse", kRows * kDim);
    const auto add = [&](const Floats& more) { all.insert(all.end(), more.begin(), more.end()); };
    for (const auto& [key, codec] : kDenseKeys) {
      add(Pulled(kv_, key, kValues));
      add(Pulled(kv_, key, kValues, {.exact = true}));
    }
    const TableContents contents = Must(table_.contents());
    for (const uint64_t id : contents.ids) all.push_back(static_cast<float>(-id));
    add(contents.rows);
    return all;
  }

  Table& table() { return table_; }

 private:
  static constexpr std::array<std::pair<const char*, const char*>, 4> kDenseKeys = {
      {{"auto", "2bit-auto"}, {"threshold", "2bit"}, {"half", "bf16"}, {"sum", "2bit-auto"}}};

  KVStore& kv_;
  Table table_;
};

inline checkpoint::Manifest NewestManifest(const std::string& folder) {
  return Must(checkpoint::Manifest::Read(ListCheckpoints(folder).at(0)));
}

inline std::vector<std::string> NamesIn(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

inline void FlipByte(const std::filesystem::path& path, size_t offset) {
  std::string bytes = ReadFile(path);
  bytes.at(offset) ^= 1;
  std::ofstream(path, std::ios::binary) << bytes;
}

}  // namespace kvtrain

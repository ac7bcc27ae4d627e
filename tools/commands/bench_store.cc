#include <algorithm>
#include <functional>
#include <numeric>

#include "kernels/random.h"
#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "tools/commands/bench.h"

namespace kvtrain {
namespace {

constexpr size_t kWarmUpRounds = 2;

// The figures are this worker's own.
absl::StatusOr<BenchResult> TimeRounds(KVStore& store, size_t rounds,
                                       const std::function<absl::Status()>& round) {
  for (size_t i = 0; i < kWarmUpRounds; ++i) KVTRAIN_TRY(round());
  KVTRAIN_TRY(store.barrier());
  const Stats before = store.stats();
  std::vector<double> times;
  for (size_t i = 0; i < rounds; ++i) {
    const Time start = Clock::now();
    KVTRAIN_TRY(round());
    times.push_back(1000 * Seconds(Clock::now() - start));
  }
  KVTRAIN_TRY(store.barrier());
  const Stats after = store.stats();
  return BenchResult{
      {"round_ms", Median(times)},
      {"fastest_round_ms", *std::min_element(times.begin(), times.end())},
      {"slowest_round_ms", *std::max_element(times.begin(), times.end())},
      {"bytes_pushed_per_round", (after.bytes_pushed - before.bytes_pushed) / rounds},
      {"bytes_pulled_per_round", (after.bytes_pulled - before.bytes_pulled) / rounds},
  };
}

uint64_t PerSecond(size_t count, const BenchResult& timing) {
  return static_cast<uint64_t>(1000 * static_cast<double>(count) /
                               timing["round_ms"].get<double>());
}

}  // namespace

// A round is a pushpull of every key, with SGD.
absl::StatusOr<BenchResult> BenchDense(const BenchOptions& options, KVStore& store) {
  const std::vector<float> first = NormalValues(options.values, 0.2, options.seed + store.rank());
  const std::vector<std::vector<float>> gradients(options.keys, first);
  std::vector<std::vector<float>> values = gradients;
  KVTRAIN_TRY(store.set_optimizer(optim::SGD{.lr = 0.01}));
  for (size_t key = 0; key < options.keys; ++key) {
    KVTRAIN_TRY(store.init(absl::StrCat(key), values[key]));
  }
  std::vector<Future> arrivals(options.keys);
  const auto round = [&] {
    for (size_t key = 0; key < options.keys; ++key) {
      arrivals[key] = store.pushpull_async(absl::StrCat(key), gradients[key], values[key]);
    }
    for (Future& arrival : arrivals) KVTRAIN_TRY(arrival.wait());
    return absl::OkStatus();
  };
  KVTRAIN_ASSIGN(const BenchResult timing, TimeRounds(store, options.rounds, round));
  BenchResult result = {{"keys", options.keys}, {"values", options.values}};
  result.update(timing);
  result["values_per_second"] = PerSecond(options.keys * options.values, timing);
  return result;
}

// A round is a pull and an Adagrad push of random rows, in a table that is already full.
absl::StatusOr<BenchResult> BenchSparse(const BenchOptions& options, KVStore& store) {
  KVTRAIN_ASSIGN(Table table, store.table("rows", {.dim = options.dim,
                                                   .optimizer = optim::Adagrad{.lr = 0.05},
                                                   .compression = options.compression}));
  const std::vector<float> gradients = NormalValues(options.ids * options.dim, 0.2, options.seed);
  std::vector<uint64_t> ids(options.ids);
  for (size_t first = 0; first < options.rows; first += options.ids * store.num_workers()) {
    const size_t own = std::min(options.rows, first + options.ids * store.rank());
    const size_t count = std::min(options.ids, options.rows - own);
    std::iota(ids.begin(), ids.end(), own);
    KVTRAIN_TRY(
        table.push(std::span(ids).first(count), std::span(gradients).first(count * options.dim)));
  }

  Random random = Random(options.seed).Fork(store.rank());
  std::vector<float> rows(gradients.size());
  const auto round = [&] {
    for (uint64_t& id : ids) id = random.Below(options.rows);
    KVTRAIN_TRY(table.pull(ids, rows));
    return table.push(ids, gradients);
  };
  KVTRAIN_ASSIGN(const BenchResult timing, TimeRounds(store, options.rounds, round));
  BenchResult result = {{"rows", options.rows}, {"dim", options.dim}, {"ids", options.ids}};
  result.update(timing);
  result["rows_per_second"] = PerSecond(options.ids, timing);
  return result;
}

}  // namespace kvtrain

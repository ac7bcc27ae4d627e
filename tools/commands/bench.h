// The measurements of `kvtrain bench`. Each returns its settings and figures as a JSON object.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <vector>

#include "kvstore/kvstore.h"

namespace kvtrain {

using BenchResult = nlohmann::ordered_json;

struct BenchOptions {
  size_t rounds = 0;
  size_t keys = 0;
  size_t values = 0;
  size_t rows = 0;
  size_t dim = 0;
  size_t ids = 0;
  uint64_t seed = 0;
  Compression compression;
};

double Median(std::vector<double> samples);
std::vector<float> NormalValues(size_t count, double deviation, uint64_t seed);

BenchResult BenchCodecs(const BenchOptions& options);
absl::StatusOr<BenchResult> BenchDense(const BenchOptions& options, KVStore& store);
absl::StatusOr<BenchResult> BenchSparse(const BenchOptions& options, KVStore& store);

}  // namespace kvtrain

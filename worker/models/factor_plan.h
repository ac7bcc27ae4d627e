#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/moments.h"

namespace kvtrain {

// Every model of sparse examples has a table of first-order weights, and all but the linear one a
// table of factors.
constexpr const char* kWeightTable = "weight";
constexpr const char* kFactorTable = "factors";

// A matrix product's bits depend on its size, so validation and prediction use one size of batch.
constexpr size_t kScoringBatch = 256;

constexpr size_t kMaxFactorDim = 1024;

// A model of sparse examples, as plain data.
struct FactorPlan {
  enum class Kind : uint8_t { kLinear, kFm, kDeepFm, kDlrm };

  static std::optional<Kind> KindNamed(const std::string& model);

  // `data` gives only the examples' numbers of fields and of numeric columns.
  static absl::StatusOr<FactorPlan> Create(Kind kind, const Dataset& data, size_t outputs,
                                           size_t dim, std::optional<Scale> target);

  Kind kind = Kind::kLinear;
  size_t fields = 1;
  size_t numbers = 0;
  size_t outputs = 1;
  // The width of the factors; 0 for the linear model.
  size_t dim = 0;
  // For regression, whose output is the standardised target.
  std::optional<Scale> target;
};

}  // namespace kvtrain

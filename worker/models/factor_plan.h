#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/dataset.h"
#include "worker/data/moments.h"
#include "worker/data/tabular/schema.h"
#include "worker/models/number_bins.h"

namespace kvtrain {

// Every model of sparse examples has a table of first-order weights, and all but the linear one a
// table of factors.
constexpr const char* kWeightTable = "weight";
constexpr const char* kFactorTable = "factors";
// dcn has a third, of TargetStatistics.
constexpr const char* kStatisticsTable = "kvtrain.statistics";

// A matrix product's bits depend on its size, so validation and prediction use one size of batch.
constexpr size_t kScoringBatch = 256;

constexpr size_t kMaxFactorDim = 1024;

// A model of sparse examples, as plain data.
struct FactorPlan {
  enum class Kind : uint8_t { kLinear, kFm, kDeepFm, kDlrm, kDcn };

  struct KeyedField {
    uint32_t field;
    bool is_number;
  };

  static std::optional<Kind> KindNamed(const std::string& model);

  // `data` gives only the examples' dimensions. `schema` is null for LibSVM.
  static absl::StatusOr<FactorPlan> Create(Kind kind, const Dataset& data, size_t outputs,
                                           size_t dim, std::optional<Scale> target,
                                           const Schema* schema = nullptr);

  // A row of statistics is a count and a sum for each output, and gives an input for each of those.
  size_t statistics_width() const { return 1 + outputs; }
  size_t statistics() const { return (keyed_fields.size() + crosses.size()) * statistics_width(); }

  Kind kind = Kind::kLinear;
  size_t fields = 1;
  // With `bins`, as they make them.
  size_t numbers = 0;
  size_t outputs = 1;
  // The width of the factors; 0 for the linear model.
  size_t dim = 0;
  // For regression, whose output is the standardised target.
  std::optional<Scale> target;

  // For dcn on a table: its numbers' encoding, and what it keeps target statistics of.
  std::optional<NumberBins> bins;
  std::vector<KeyedField> keyed_fields;
  std::vector<Cross> crosses;
};

}  // namespace kvtrain

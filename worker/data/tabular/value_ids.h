// The ids that a table's cells become. A column's seed keeps its ids apart from other columns'.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "worker/data/example.h"

namespace kvtrain {

// One for each column, from its name. It is also the id of a missing cell.
std::vector<uint64_t> SeedsOf(std::span<const std::string> names, int rules);

// Of a text that is not missing. It is the same for all cases and forms, but under kLiteralRules.
uint64_t TextId(absl::string_view cell, uint64_t seed, int rules);
// Of this very spelling, beside the id of its value. The cell may be missing.
uint64_t SpellingId(absl::string_view cell, uint64_t seed);

// Of this very number.
uint64_t NumberId(double value, uint64_t seed);
// Of the range that a number is in, given its standardised value within kMaxDeviations.
uint64_t RangeId(double value, double standard, uint64_t seed);
// Of outliers of about this size.
uint64_t OutlierId(double value, uint64_t seed);

// Standardised values are limited to this, so that they cannot throw the dense layers off.
inline constexpr double kMaxDeviations = 8;

// Appends a feature for each word, and for each pair of neighbours.
void AddWords(absl::string_view text, uint64_t seed, int rules, uint32_t field,
              std::vector<Feature>& features);

}  // namespace kvtrain

// The ids that a table's cells become. A column's seed keeps its ids apart from other columns'.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "worker/data/example.h"

namespace kvtrain {

// A seed for each column, from its name. It is also the id of a missing cell.
std::vector<uint64_t> SeedsOf(std::span<const std::string> names, int rules);

// The id of a text that is not missing. Except under kLiteralRules, it ignores case and Unicode
// form.
uint64_t TextId(absl::string_view cell, uint64_t seed, int rules);
// The id of a cell's exact spelling, which is used in addition to TextId. The cell may be missing.
uint64_t SpellingId(absl::string_view cell, uint64_t seed);

// The id of an exact number.
uint64_t NumberId(double value, uint64_t seed);
// The id of the bucket that a number is in. `standard` is its standardised value, clipped to
// kMaxDeviations.
uint64_t RangeId(double value, double standard, uint64_t seed);
// The id of the bucket of outliers of about this size.
uint64_t OutlierId(double value, uint64_t seed);

// Standardised values are clipped to this, so that they cannot destabilize the dense layers.
inline constexpr double kMaxDeviations = 8;

// Appends a feature for each word, and for each pair of neighbours.
void AddWords(absl::string_view text, uint64_t seed, int rules, uint32_t field,
              std::vector<Feature>& features);

// Appends a feature for the whole list, which is that of a missing cell if it is empty, and one for
// each item.
void AddList(absl::string_view cell, uint64_t seed, uint32_t field, std::vector<Feature>& features);

}  // namespace kvtrain

// What the text of a cell means.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace kvtrain {

// Empty, "?", "NA" and the like.
bool IsMissing(absl::string_view cell);

// A decimal number with a point, of a magnitude below 1e100.
std::optional<double> ParseNumber(absl::string_view cell);

// Whether a cell that ParseNumber refuses is a number to a person, as "1,5", "$12" and "7 %" are.
bool LooksLikeNumber(absl::string_view cell);

// Why ParseNumber refuses the cell, to follow its quotation.
const char* WhyNoNumber(absl::string_view cell);

// Column names are compared in this form.
std::string NormalName(absl::string_view name);

}  // namespace kvtrain

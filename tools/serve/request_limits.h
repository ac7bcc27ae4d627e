// What one request to `kvtrain serve` may ask for. docs/serving.md states these.
#pragma once

#include <algorithm>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace kvtrain::serve {

constexpr size_t kMaxBodyBytes = 8 << 20;
constexpr size_t kMaxNesting = 16;
constexpr size_t kMaxRows = 10'000;
// Probabilities, or the values of table rows.
constexpr size_t kMaxAnswerValues = 1 << 20;

// OutOfRange unless an answer may have so many rows. `field` is what holds them in the request.
inline absl::Status CheckRowCount(absl::string_view field, size_t rows, size_t values_each) {
  const size_t most = std::min(kMaxRows, kMaxAnswerValues / values_each);
  if (rows <= most) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat(field, " has ", rows, " entries, and a request may have at most ", most));
}

}  // namespace kvtrain::serve

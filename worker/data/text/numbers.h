// Numbers as programs and people write them.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace kvtrain {

// A plain decimal number with a point, of a magnitude below 1e100.
std::optional<double> ParseNumber(absl::string_view cell);

// The decimal separator. The other mark may then separate thousands.
enum class DecimalMark : uint8_t {
  kUnknown,
  kPoint,
  kComma,
  // Only what ParseNumber accepts is a number.
  kPlain,
};

// A number that may have a decimal comma, thousands separators, a currency, or brackets for minus.
struct Amount {
  bool is_ambiguous() const { return with_point && with_comma && *with_point != *with_comma; }
  // The value. `mark` matters only if the amount is ambiguous.
  std::optional<double> With(DecimalMark mark) const {
    return !with_point || (with_comma && mark == DecimalMark::kComma) ? with_comma : with_point;
  }

  // Its value under each decimal mark that it can have. "1,234" has both, and "1,5" has one.
  std::optional<double> with_point;
  std::optional<double> with_comma;
  // A sign such as "$", or empty. It may be a view of the cell.
  absl::string_view currency;
};

// The result has neither value if the cell is not a number.
Amount ParseAmount(absl::string_view cell);

// Nothing if the cell is no number, or if it is like "1,234" and the mark is unknown.
std::optional<double> ReadNumber(absl::string_view cell, DecimalMark mark);

// Whether a cell is a number to a person, as "1,5" and "7 %" are.
bool LooksLikeNumber(absl::string_view cell);

// Why ReadNumber refuses the cell, as a phrase that follows the quoted cell in an error.
const char* WhyNoNumber(absl::string_view cell, DecimalMark mark);

}  // namespace kvtrain

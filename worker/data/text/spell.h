// Writes typed values as the cells that pandas would put in a CSV file, so that one set of rules
// reads every format. It is all inline, for the library that reads Parquet.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <string_view>
#include <type_traits>

namespace kvtrain {

// The shortest text that reads back as the number. NaN is a missing value, and has none.
template <typename Number>
void SpellNumber(Number number, std::string& out) {
  std::array<char, 32> digits{};
  char* const first = digits.data();
  char* const last = first + digits.size();
  if constexpr (std::is_floating_point_v<Number>) {
    if (std::isnan(number)) return;
    const Number size = std::abs(number);
    const bool is_plain = size == 0 || (size >= Number{1e-4} && size < Number{1e20});
    const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
    out.append(first, std::to_chars(first, last, number + 0, format).ptr);
    if (is_plain && number == std::floor(number)) out += ".0";
  } else {
    out.append(first, std::to_chars(first, last, number).ptr);
  }
}

// Adds an item to the list that is open at the end of `out`, which started with '['.
inline void SpellListItem(std::string_view item, std::string& out) {
  if (out.back() != '[') out += ',';
  out += '"';
  for (const char letter : item) {
    if (letter == '"' || letter == '\\') out += '\\';
    out += letter;
  }
  out += '"';
}

}  // namespace kvtrain

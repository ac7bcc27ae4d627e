// Writes JSON straight into a response, which is several times as fast as building a document.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "absl/strings/string_view.h"

namespace kvtrain {

// Bytes that are not UTF-8 become U+FFFD.
void AppendJsonString(absl::string_view text, std::string& out);

// The shortest text that reads back as the same float or double, or null if it is not finite.
template <typename Float>
void AppendJsonNumber(Float number, std::string& out) {
  if (!std::isfinite(number)) {
    out += "null";
    return;
  }
  std::array<char, 32> digits;
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

// Calls append(i) for each i below `count`, with commas between.
template <typename Append>
void AppendJsonList(size_t count, std::string& out, Append append) {
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) out += ',';
    append(i);
  }
}

}  // namespace kvtrain

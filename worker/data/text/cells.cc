#include "worker/data/text/cells.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace kvtrain {

bool IsMissing(absl::string_view cell) {
  constexpr std::array<absl::string_view, 7> kSpellings = {"?",   "na",   "n/a", "#n/a",
                                                           "nan", "null", "none"};
  // Most cells are decided by their length or their first character.
  if (cell.empty()) return true;
  if (cell.size() > 4 || absl::ascii_isdigit(cell.front()) || cell.front() == '-') return false;
  return std::any_of(kSpellings.begin(), kSpellings.end(), [&](absl::string_view spelling) {
    return absl::EqualsIgnoreCase(cell, spelling);
  });
}

std::string PercentDecoded(absl::string_view text) {
  std::string out;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '%' && i + 2 < text.size() && absl::ascii_isxdigit(text[i + 1]) &&
        absl::ascii_isxdigit(text[i + 2])) {
      out += static_cast<char>(std::stoi(std::string(text.substr(i + 1, 2)), nullptr, 16));
      i += 2;
    } else {
      out += text[i];
    }
  }
  return out;
}

std::string NormalName(absl::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)),
                             {{"\n", " "}});
}

}  // namespace kvtrain

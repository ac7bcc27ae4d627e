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

std::string NormalName(absl::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)),
                             {{"\n", " "}});
}

}  // namespace kvtrain

#include "worker/data/formats/cells.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace kvtrain {

bool IsMissing(absl::string_view cell) {
  constexpr std::array<absl::string_view, 8> kSpellings = {"",     "?",   "na",   "n/a",
                                                           "#n/a", "nan", "null", "none"};
  // Most cells are decided by their length or their first character.
  if (cell.size() > 4 || (!cell.empty() && absl::ascii_isdigit(cell.front()))) return false;
  return std::any_of(kSpellings.begin(), kSpellings.end(), [&](absl::string_view spelling) {
    return absl::EqualsIgnoreCase(cell, spelling);
  });
}

std::optional<double> ParseNumber(absl::string_view cell) {
  if (absl::ConsumePrefix(&cell, "+") && absl::StartsWith(cell, "-")) return std::nullopt;
  const auto parses = [&](auto& number) {
    const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
    return error == std::errc() && end == cell.data() + cell.size();
  };
  if (int64_t whole = 0; parses(whole)) return static_cast<double>(whole);
  if (double number = 0; parses(number) && std::abs(number) < 1e100) return number;
  return std::nullopt;
}

bool LooksLikeNumber(absl::string_view cell) {
  constexpr size_t kLongest = 40;
  if (cell.size() > kLongest || std::none_of(cell.begin(), cell.end(), absl::ascii_isdigit))
    return false;
  // The escapes are no-break spaces, a curly apostrophe and a minus sign.
  const std::string bare = absl::StrReplaceAll(cell, {{",", ""},
                                                      {".", ""},
                                                      {" ", ""},
                                                      {"'", ""},
                                                      {"%", ""},
                                                      {"$", ""},
                                                      {"€", ""},
                                                      {"£", ""},
                                                      {"¥", ""},
                                                      {"(", ""},
                                                      {")", ""},
                                                      {"\u00a0", ""},
                                                      {"\u202f", ""},
                                                      {"\u2019", ""},
                                                      {"\u2212", ""}});
  // More points make a version, an address or a date.
  return ParseNumber(bare) &&
         (std::count(cell.begin(), cell.end(), '.') < 2 || absl::StrContains(cell, ','));
}

const char* WhyNoNumber(absl::string_view cell) {
  if (!LooksLikeNumber(cell)) return "is not a number";
  if (absl::StrContains(cell, ',')) return "has a decimal comma or a thousands separator";
  return "has a unit, a separator or a sign that numbers here cannot have";
}

std::string NormalName(absl::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(name)),
                             {{"\n", " "}});
}

}  // namespace kvtrain

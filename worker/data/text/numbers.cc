#include "worker/data/text/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxAmountBytes = 48;

// Currencies that are written with letters, and the sign that each stands for.
constexpr std::array<std::pair<absl::string_view, absl::string_view>, 10> kCurrencyNames = {
    {{"US$", "$"},
     {"USD", "$"},
     {"EUR", "€"},
     {"GBP", "£"},
     {"JPY", "¥"},
     {"INR", "₹"},
     {"CHF", "CHF"},
     {"R$", "R$"},
     {"kr", "kr"},
     {"zł", "zł"}}};

// Parses the signs, spaces and currency around an amount's digits.
class Affixes {
 public:
  // False if `text` has anything else, or a second sign or currency.
  bool Read(absl::string_view text, bool is_prefix) {
    while (!text.empty()) {
      if (absl::ConsumePrefix(&text, "-") || absl::ConsumePrefix(&text, "\u2212")) {
        if (!is_prefix || std::exchange(negative, true)) return false;
      } else if (absl::ConsumePrefix(&text, "(")) {
        if (!is_prefix || std::exchange(negative, true)) return false;
        in_brackets = true;
      } else if (absl::ConsumePrefix(&text, ")")) {
        if (is_prefix || !std::exchange(in_brackets, false)) return false;
      } else if (absl::ConsumePrefix(&text, "+")) {
        if (!is_prefix || negative) return false;
      } else if (const Character next = FirstCharacter(text);
                 next.kind == Character::Kind::kSpace) {
        text.remove_prefix(next.bytes);
      } else if (!currency.empty() || !TakeCurrency(text, next)) {
        return false;
      }
    }
    return true;
  }

  bool negative = false;
  bool in_brackets = false;
  absl::string_view currency;

 private:
  bool TakeCurrency(absl::string_view& text, Character next) {
    for (const auto& [name, sign] : kCurrencyNames) {
      if (!absl::ConsumePrefix(&text, name)) continue;
      currency = sign;
      return true;
    }
    if (next.kind != Character::Kind::kCurrency) return false;
    currency = text.substr(0, next.bytes);
    text.remove_prefix(next.bytes);
    return true;
  }
};

bool IsDigits(absl::string_view text) {
  return std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
}

// A quick test that spares codes such as "9f86d081" the slow ones.
bool HasLetterOtherThanE(absl::string_view text) {
  return std::any_of(text.begin(), text.end(), [](char letter) {
    return absl::ascii_isalpha(letter) && (letter | 0x20) != 'e';
  });
}

// Thousands come in threes. In India those before the last come in twos, as in 12,34,567.
bool AreThousands(const std::vector<absl::string_view>& groups, char separator) {
  const size_t middle = separator == ',' && groups.size() > 2 && groups[1].size() == 2 ? 2 : 3;
  const absl::string_view first = groups.front();
  return !first.empty() && first.size() <= middle && first[0] != '0' && groups.back().size() == 3 &&
         std::all_of(groups.begin(), groups.end(), IsDigits) &&
         std::all_of(groups.begin() + 1, groups.end() - 1,
                     [&](absl::string_view group) { return group.size() == middle; });
}

// The value of a number without a sign, if `mark` is its decimal mark.
std::optional<double> ParseDigits(absl::string_view digits, char mark) {
  const absl::string_view whole = digits.substr(0, digits.find(mark));
  const absl::string_view fraction = digits.substr(std::min(digits.size(), whole.size() + 1));
  const size_t first_other = whole.find_first_not_of("0123456789");
  if (first_other == absl::string_view::npos)
    return ParseNumber(absl::StrCat(whole, ".", fraction));
  const char separator = whole[first_other];
  const std::vector<absl::string_view> groups = absl::StrSplit(whole, separator);
  if (!absl::StrContains(".,' ", separator) || !AreThousands(groups, separator))
    return std::nullopt;
  return ParseNumber(absl::StrCat(absl::StrJoin(groups, ""), ".", fraction));
}

// Chinese and Japanese keyboards type digits of their own, whose UTF-8 starts with these bytes.
Amount ParseFullWidth(absl::string_view cell) {
  if (!absl::StrContains(cell, "\xef\xbc")) return {};
  const std::string folded = Folded(cell);
  if (std::none_of(folded.begin(), folded.end(), absl::ascii_isdigit)) return {};
  const Amount amount = ParseAmount(folded);
  return {amount.with_point, amount.with_comma};
}

Amount ParseFormatted(absl::string_view cell) {
  if (cell.size() > kMaxAmountBytes) return {};
  size_t first = std::find_if(cell.begin(), cell.end(), absl::ascii_isdigit) - cell.begin();
  if (first == cell.size()) return ParseFullWidth(cell);
  if (first > 0 && (cell[first - 1] == '.' || cell[first - 1] == ',')) --first;
  const size_t end = cell.rend() - std::find_if(cell.rbegin(), cell.rend(), absl::ascii_isdigit);
  if (HasLetterOtherThanE(cell.substr(first, end - first))) return {};
  Affixes affixes;
  if (!affixes.Read(cell.substr(0, first), /*is_prefix=*/true) ||
      !affixes.Read(cell.substr(end), /*is_prefix=*/false) || affixes.in_brackets) {
    return {};
  }
  // The escapes are no-break and thin spaces, and a curly apostrophe.
  const std::string digits =
      absl::StrReplaceAll(cell.substr(first, end - first),
                          {{"\u00a0", " "}, {"\u202f", " "}, {"\u2009", " "}, {"\u2019", "'"}});
  Amount amount{ParseDigits(digits, '.'), ParseDigits(digits, ','), affixes.currency};
  if (affixes.negative && amount.with_point) amount.with_point = -*amount.with_point;
  if (affixes.negative && amount.with_comma) amount.with_comma = -*amount.with_comma;
  return amount;
}

}  // namespace

std::optional<double> ParseNumber(absl::string_view cell) {
  if (absl::ConsumePrefix(&cell, "+") && absl::StartsWith(cell, "-")) return std::nullopt;
  const auto parses = [&](auto& number) {
    const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
    return error == std::errc() && end == cell.data() + cell.size();
  };
  if (int64_t whole = 0; parses(whole)) return static_cast<double>(whole);
  if (HasLetterOtherThanE(cell)) return std::nullopt;
  if (double number = 0; parses(number) && std::abs(number) < 1e100) return number;
  return std::nullopt;
}

Amount ParseAmount(absl::string_view cell) {
  const std::optional<double> plain = ParseNumber(cell);
  if (!plain) return ParseFormatted(cell);
  const size_t point = cell.find('.');
  if (point == absl::string_view::npos) return {plain, plain};
  const bool may_part_thousands =
      point + 4 == cell.size() && std::abs(*plain) >= 1 && std::abs(*plain) < 1000;
  return {plain, may_part_thousands ? ParseFormatted(cell).with_comma : std::nullopt};
}

std::optional<double> ReadNumber(absl::string_view cell, DecimalMark mark) {
  if (mark == DecimalMark::kComma) return ParseAmount(cell).With(mark);
  const std::optional<double> plain = ParseNumber(cell);
  if (plain || mark == DecimalMark::kPlain) return plain;
  const Amount amount = ParseFormatted(cell);
  return mark == DecimalMark::kUnknown && amount.is_ambiguous() ? std::nullopt : amount.With(mark);
}

bool LooksLikeNumber(absl::string_view cell) {
  constexpr size_t kLongest = 40;
  if (cell.size() > kLongest || HasLetterOtherThanE(cell) ||
      std::none_of(cell.begin(), cell.end(), absl::ascii_isdigit))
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

const char* WhyNoNumber(absl::string_view cell, DecimalMark mark) {
  if (ParseAmount(cell).With(mark)) {
    return mark == DecimalMark::kPlain ? "is not written like 1234.5, as this model needs"
                                       : "may have a decimal mark or a thousands separator";
  }
  return LooksLikeNumber(cell) ? "has a unit, a separator or a sign that numbers here cannot have"
                               : "is not a number";
}

}  // namespace kvtrain

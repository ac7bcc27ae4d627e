#include "worker/data/tabular/column_profile.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "kernels/random.h"
#include "worker/data/formats/cells.h"

namespace kvtrain {
namespace {

// Beyond this share of numbers, the other cells are taken for mistakes.
constexpr double kMostlyNumbers = 0.9;
// So are a few spellings, such as "-", among many different numbers.
constexpr size_t kFewSpellings = 3;
constexpr size_t kLongestSpelling = 64;
constexpr double kManyNumbers = 30;
// Codes have leading zeros at least this often.
constexpr double kZeroLed = 0.01;
// Values recur if each comes this often, on average.
constexpr double kRecurring = 4;
// Text that does not recur is taken word by word if cells have this many spaces, on average.
constexpr double kSpacesOfProse = 2;

// Names are in lower case, so "userId" is told from "paid" only by how it starts.
bool NamesIds(absl::string_view name) {
  constexpr std::array<absl::string_view, 20> kThings = {
      "",      "user",     "item", "movie",  "product", "customer", "account",
      "ad",    "campaign", "site", "app",    "device",  "session",  "order",
      "store", "book",     "song", "artist", "video",   "article"};
  if (name == "user" || name == "item") return true;
  if (!absl::ConsumeSuffix(&name, "id")) return false;
  return std::find(kThings.begin(), kThings.end(), name) != kThings.end() ||
         absl::StrContains("_- .", name.back());
}

}  // namespace

void ColumnProfile::Observe(absl::string_view cell, const RowReader& row) {
  if (IsMissing(cell)) {
    ++missing_;
    return;
  }
  ++filled_;
  if (const auto number = declared_ == Declared::kText ? std::nullopt : ParseNumber(cell)) {
    ++numbers_;
    moments_.Add(*number);
    if (row.layout().dialect.delimiter == ';') ObservePoints(cell, *number, row);
    all_whole_ &= *number == std::floor(*number);
    beyond_doubles_ |= std::abs(*number) >= 0x1p53;
    zero_led_ += cell.size() > 1 && cell[0] == '0' && absl::ascii_isdigit(cell[1]) ? 1 : 0;
    return CountDistinct(Scramble(std::bit_cast<uint64_t>(*number) + 1));
  }
  CountDistinct(XXH3_64bits(cell.data(), cell.size()));
  spaces_ += std::count_if(cell.begin(), cell.end(), absl::ascii_isspace);
  if (declared_ == Declared::kText) return;
  if (!first_text_) first_text_ = {row.Place(), std::string(cell)};
  if (!LooksLikeNumber(cell)) {
    if (spellings_.size() <= kFewSpellings) spellings_.emplace(cell.substr(0, kLongestSpelling));
    return;
  }
  ++near_numbers_;
  if (!first_near_number_) first_near_number_ = {row.Place(), std::string(cell)};
}

// Where semicolons part the cells, a point may well part the thousands.
void ColumnProfile::ObservePoints(absl::string_view cell, double number, const RowReader& row) {
  const size_t point = cell.find('.');
  const bool small = std::abs(number) < 1000;
  if (point == absl::string_view::npos) {
    has_small_whole_ |= small && number != 0;
    points_are_decimal_ |= !small;
  } else if (point + 4 != cell.size() || !small || std::abs(number) < 1) {
    points_are_decimal_ = true;
  } else if (!first_point_) {
    first_point_ = {row.Place(), std::string(cell)};
  }
}

absl::StatusOr<Column> ColumnProfile::Decide() const {
  if (declared_ == Declared::kNothing && !first_text_ && first_point_ && has_small_whole_ &&
      !points_are_decimal_) {
    return Invalid(first_point_->place, ": in column ", Quoted(name_), ", the point of ",
                   Quoted(first_point_->cell),
                   " may part thousands; save the numbers without that or, if it is a decimal "
                   "point, pass --numeric");
  }
  const auto filled = static_cast<double>(filled_);
  const bool mostly_numbers =
      static_cast<double>(numbers_ + near_numbers_) >= kMostlyNumbers * filled ||
      (spellings_.size() <= kFewSpellings && Distinct() > kManyNumbers);
  const bool recurs = Distinct() * kRecurring <= filled;
  if (declared_ == Declared::kNumeric ||
      (declared_ == Declared::kNothing && filled_ > 0 && mostly_numbers && !HoldsCodes())) {
    if (first_text_) {
      const auto& [place, cell] = first_near_number_.value_or(*first_text_);
      return Invalid(place, ": column ", Quoted(name_), " holds numbers, but ", Quoted(cell), " ",
                     WhyNoNumber(cell),
                     "; write numbers as 1234.5 and leave missing ones empty, or name the column "
                     "in --text or --ignore");
    }
    return Column{name_,
                  all_whole_ && recurs ? Column::Kind::kRecurringNumber : Column::Kind::kNumber,
                  moments_.scale()};
  }
  const bool prose =
      !recurs && filled_ > 0 && static_cast<double>(spaces_) >= kSpacesOfProse * filled;
  return Column{name_, prose ? Column::Kind::kWords : Column::Kind::kText};
}

std::string ColumnProfile::Describe(const Column& column) const {
  const double distinct = std::min(Distinct(), static_cast<double>(filled_));
  std::string text;
  if (column.is_numeric()) {
    text = absl::StrFormat("number: mean %.4g, deviation %.4g", column.scale.mean,
                           column.scale.deviation);
  } else if (column.kind == Column::Kind::kWords) {
    text = "words";
  } else {
    text = absl::StrFormat("text: about %.0f different%s", distinct,
                           HoldsCodes() && numbers_ > 0 ? " codes" : "");
    if (filled_ > 100 && distinct > 0.9 * static_cast<double>(filled_))
      text += ", so nearly all; consider --ignore";
  }
  if (missing_ > 0) absl::StrAppend(&text, "; ", missing_, " missing");
  return text;
}

bool ColumnProfile::HoldsCodes() const {
  const bool zero_led =
      zero_led_ > 0 && static_cast<double>(zero_led_) >= kZeroLed * static_cast<double>(numbers_);
  return all_whole_ && near_numbers_ == 0 && (NamesIds(name_) || zero_led || beyond_doubles_);
}

double ColumnProfile::Features(const Column& column) const {
  if (column.kind != Column::Kind::kWords) return 1;
  return 2 * static_cast<double>(spaces_ + filled_) / static_cast<double>(filled_ + missing_);
}

// HyperLogLog: each register has the longest run of zeros among the hashes that fall to it.
void ColumnProfile::CountDistinct(uint64_t hash) {
  uint8_t& longest = registers_[hash >> (64 - kRegisterBits)];
  longest = std::max(longest, static_cast<uint8_t>(std::countr_zero(hash) + 1));
}

double ColumnProfile::Distinct() const {
  const auto count = static_cast<double>(registers_.size());
  double sum = 0;
  for (const uint8_t longest : registers_) sum += std::ldexp(1, -longest);
  const double estimate = 0.721 * count * count / sum;
  const auto unused = static_cast<double>(std::count(registers_.begin(), registers_.end(), 0));
  return estimate < 2.5 * count && unused > 0 ? count * std::log(count / unused) : estimate;
}

}  // namespace kvtrain

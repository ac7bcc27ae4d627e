#include "worker/data/tabular/column_profile.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "kernels/random.h"
#include "worker/data/tabular/value_ids.h"

namespace kvtrain {
namespace {

// If at least this fraction of a column's cells are numbers, the others are taken for mistakes.
constexpr double kMostlyNumbers = 0.9;
// A few distinct texts, such as "-", among many distinct numbers are taken for mistakes too.
constexpr size_t kFewSpellings = 3;
constexpr size_t kLongestSpelling = 64;
constexpr double kManyNumbers = 30;
// Whole numbers are codes if at least this fraction of them have leading zeros.
constexpr double kZeroLed = 0.01;
// Values recur if each comes this often, on average.
constexpr double kRecurring = 4;
// Text that does not recur is taken word by word if cells have this many spaces, on average.
constexpr double kSpacesOfProse = 2;
// How many values are remembered with their spellings: in all columns together, and in each.
constexpr size_t kTrackedValues = 1 << 19;
constexpr size_t kMinTrackedValues = 64;
constexpr size_t kMaxTrackedValues = 1 << 17;

// Whether a column's name says that it holds ids. Names are in lower case, so "userId" is told from
// "paid" only by how it starts.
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

ColumnProfile::ColumnProfile(std::string name, uint64_t seed, Declared declared, size_t columns)
    : name_(std::move(name)),
      seed_(seed),
      declared_(declared),
      text_spellings_(std::clamp(kTrackedValues / columns, kMinTrackedValues, kMaxTrackedValues)) {}

void ColumnProfile::ObserveMissing(absl::string_view cell) {
  ++missing_;
  const uint64_t spelling = SpellingId(cell, seed_);
  if (!first_missing_spelling_) first_missing_spelling_ = spelling;
  missing_is_respelled_ |= first_missing_spelling_ != spelling;
}

void ColumnProfile::Observe(absl::string_view cell, std::optional<double> number,
                            const RowReader& row) {
  if (std::has_single_bit(++filled_)) {
    sample_text_ids_.push_back(TextId(cell, seed_, kReadingRules));
    if (number) sample_number_ids_.push_back(NumberId(*number, seed_));
  }
  // Among codes, "1e5" and "1E5" are two spellings.
  if (!number || std::any_of(cell.begin(), cell.end(), absl::ascii_isalpha))
    text_spellings_.Observe(TextId(cell, seed_, kReadingRules), SpellingId(cell, seed_));
  if (number) return ObserveNumber(cell, *number);
  CountDistinct(XXH3_64bits(cell.data(), cell.size()));
  spaces_ += std::count_if(cell.begin(), cell.end(), absl::ascii_isspace);
  if (declared_ == Declared::kText) return;
  // Where bad lines are skipped, a text among numbers costs only its line.
  if (!first_text_ && !row.layout().on_bad_line) first_text_ = {row.Location(), std::string(cell)};
  if (!LooksLikeNumber(cell)) {
    if (spellings_.size() <= kFewSpellings) spellings_.emplace(cell.substr(0, kLongestSpelling));
    return;
  }
  ++near_numbers_;
  if (!first_near_number_) first_near_number_ = {row.Location(), std::string(cell)};
}

void ColumnProfile::ObserveNumber(absl::string_view cell, double number) {
  ++numbers_;
  values_.Add(number);
  all_whole_ &= number == std::floor(number);
  beyond_doubles_ +=
      std::abs(number) >= 0x1p53 && cell.find_first_of(".eE") == absl::string_view::npos ? 1 : 0;
  zero_led_ += cell.size() > 1 && cell[0] == '0' && absl::ascii_isdigit(cell[1]) ? 1 : 0;
  CountDistinct(Scramble(std::bit_cast<uint64_t>(number) + 1));
}

absl::StatusOr<Column> ColumnProfile::Decide() const {
  KVTRAIN_ASSIGN(Column column, DecideKind());
  if (column.is_numeric()) {
    const NumberProfile::Summary summary = values_.AsFeature();
    column.scale = summary.scale;
    column.bounds = summary.bounds;
  } else if (column.kind == Column::Kind::kText) {
    column.respelled = text_spellings_.Result();
    std::vector<uint64_t>& ids = column.respelled.ids;
    if (missing_is_respelled_) ids.insert(std::lower_bound(ids.begin(), ids.end(), seed_), seed_);
  }
  if (filled_ > 0 && Recurs() && column.kind != Column::Kind::kNumber) {
    column.recurring_values = static_cast<uint64_t>(std::round(Distinct()));
    column.sample_ids = column.is_numeric() ? sample_number_ids_ : sample_text_ids_;
  }
  return column;
}

bool ColumnProfile::Recurs() const {
  return Distinct() * kRecurring <= static_cast<double>(filled_);
}

absl::StatusOr<Column> ColumnProfile::DecideKind() const {
  const auto filled = static_cast<double>(filled_);
  const bool mostly_numbers =
      static_cast<double>(numbers_ + near_numbers_) >= kMostlyNumbers * filled ||
      (spellings_.size() <= kFewSpellings && Distinct() > kManyNumbers);
  const bool recurs = Recurs();
  if (declared_ == Declared::kNumeric ||
      (declared_ == Declared::kNothing && filled_ > 0 && mostly_numbers && !HoldsCodes())) {
    if (first_text_) {
      const auto& [location, cell] = first_near_number_.value_or(*first_text_);
      return Invalid(location, ": column ", Quoted(name_), " holds numbers, but ", Quoted(cell),
                     " ", WhyNoNumber(cell, DecimalMark::kUnknown),
                     "; write numbers as 1234.5 and leave missing ones empty, or name the column "
                     "in --text or --ignore");
    }
    return Column{name_,
                  all_whole_ && recurs ? Column::Kind::kRecurringNumber : Column::Kind::kNumber};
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
    if (column.bounds && values_.HasOutliers(*column.bounds)) {
      absl::StrAppendFormat(&text, ", but for outliers beyond %.6g to %.6g", column.bounds->low,
                            column.bounds->high);
    }
  } else if (column.kind == Column::Kind::kWords) {
    text = "words";
  } else {
    text = absl::StrFormat("text: about %.0f different%s", distinct,
                           HoldsCodes() && numbers_ > 0 ? " codes" : "");
    if (NearlyAllDiffer()) text += ", so nearly all; consider --ignore";
  }
  if (missing_ > 0) absl::StrAppend(&text, "; ", missing_, " missing");
  return text;
}

bool ColumnProfile::NearlyAllDiffer() const {
  return filled_ > 100 && Distinct() > 0.9 * static_cast<double>(filled_);
}

bool ColumnProfile::HoldsCodes() const {
  const bool zero_led =
      zero_led_ > 0 && static_cast<double>(zero_led_) >= kZeroLed * static_cast<double>(numbers_);
  // Whole numbers too long for a double are codes, unless they are few (outliers) or never recur
  // (measurements, such as times in nanoseconds).
  const bool long_codes = 2 * beyond_doubles_ > numbers_ && !NearlyAllDiffer();
  return all_whole_ && near_numbers_ == 0 && (NamesIds(name_) || zero_led || long_codes);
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

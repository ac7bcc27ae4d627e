#include "worker/data/tabular/column_profile.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/civil_time.h"
#include "worker/data/packed_json.h"
#include "worker/data/tabular/value_ids.h"
#include "worker/data/text/lists.h"

namespace kvtrain {
namespace {

// If at least this fraction of a column's cells are numbers, the others are taken for mistakes.
constexpr double kMostlyNumbers = 0.9;
// A few distinct texts, such as "-", among many distinct numbers are taken for mistakes too.
constexpr size_t kFewSpellings = 3;
constexpr size_t kLongestSpelling = 64;
constexpr double kManyNumbers = 30;
// Whole numbers are codes if at least this fraction of them have leading zeros.
constexpr double kZeroLedShare = 0.01;
// Values recur if each comes this often, on average.
constexpr double kRecurring = 4;
// Text that does not recur is taken word by word if cells have this many spaces, on average.
constexpr double kSpacesOfProse = 2;
// How many values are remembered with their spellings: in all columns together, and in each.
constexpr size_t kTrackedValues = 1 << 18;
constexpr size_t kMinTrackedValues = 64;
constexpr size_t kMaxTrackedValues = 1 << 17;

// The buckets of the histograms of all columns together, and the fewest of one.
constexpr size_t kBucketsOfAllColumns = 1 << 19;
constexpr size_t kMinBuckets = 64;
// A column holds lists if this fraction of its cells are in brackets, or this one have a bar.
constexpr double kMostlyBracketed = 0.9;
constexpr double kSomeBarred = 0.02;

size_t BucketsFor(size_t columns) {
  return std::clamp(kBucketsOfAllColumns / columns, kMinBuckets, NumberProfile::kMaxBuckets);
}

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

// Whether a column's name says that its numbers may be times.
bool NamesTimes(absl::string_view name) {
  return !NamesIds(name) && (absl::StrContains(name, "time") || absl::StrContains(name, "date") ||
                             name == "ts" || name == "dt" || name == "day" ||
                             absl::EndsWith(name, "_ts") || absl::EndsWith(name, "_at"));
}

std::string DescribeTime(double seconds) {
  return absl::FormatCivilTime(
      absl::CivilMinute(absl::CivilSecond(1970) + static_cast<int64_t>(seconds)));
}

}  // namespace

ColumnProfile::ColumnProfile(std::string name, uint64_t seed, Declared declared, size_t columns)
    : name_(std::move(name)),
      seed_(seed),
      declared_(declared),
      names_times_(declared == Declared::kNothing && NamesTimes(name_)),
      values_(BucketsFor(columns)),
      day_first_times_(BucketsFor(columns)),
      month_first_times_(BucketsFor(columns)),
      text_spellings_(std::clamp(kTrackedValues / columns, kMinTrackedValues, kMaxTrackedValues)) {}

// The tracker always follows the id 0, which therefore stands for a missing cell.
void ColumnProfile::ObserveMissing(absl::string_view cell) {
  ++tallies_[kMissing];
  text_spellings_.Observe(0, SpellingId(cell, seed_));
}

void ColumnProfile::Observe(absl::string_view cell, std::optional<double> number,
                            const RecordPlace& place) {
  const uint64_t id = TextId(cell, seed_, kReadingRules);
  tallies_[kSumOfIds] += id;
  if (cell == "[]" && declared_ == Declared::kNothing) return ObserveMissing("");
  ++tallies_[kFilled];
  distinct_texts_.Add(id);
  // Among codes, "1e5" and "1E5" are two spellings.
  if (text_spellings_.Follows(id) &&
      (!number || std::any_of(cell.begin(), cell.end(), absl::ascii_isalpha)))
    text_spellings_.Observe(id, SpellingId(cell, seed_));
  return number ? ObserveNumber(cell, *number) : ObserveText(cell, id, place);
}

void ColumnProfile::ObserveNumber(absl::string_view cell, double number) {
  ++tallies_[kNumbers];
  values_.Add(number);
  distinct_.Add(NumberId(number, seed_));
  tallies_[kFractions] += number == std::floor(number) ? 0 : 1;
  tallies_[kBeyondDoubles] +=
      std::abs(number) >= 0x1p53 && cell.find_first_of(".eE") == absl::string_view::npos ? 1 : 0;
  tallies_[kZeroLed] += cell.size() > 1 && cell[0] == '0' && absl::ascii_isdigit(cell[1]) ? 1 : 0;
  if (!names_times_) return;
  const std::optional<double> time = TimeOfNumber(number);
  ObserveTime({time, time});
}

void ColumnProfile::ObserveText(absl::string_view cell, uint64_t id, const RecordPlace& place) {
  tallies_[kSpaces] += std::count_if(cell.begin(), cell.end(), absl::ascii_isspace);
  if (declared_ == Declared::kText) return distinct_.Add(id);
  if (const bool bracketed = IsBracketedList(cell); bracketed || absl::StrContains(cell, '|')) {
    ++tallies_[bracketed ? kBracketed : kBarred];
    size_t items = 0;
    id = 0;
    ForEachListItem(cell, [&](absl::string_view item) {
      id += TextId(item, seed_, kReadingRules);
      tallies_[kFurtherItems] += items++ > 0 ? 1 : 0;
    });
  }
  distinct_.Add(id);
  ObserveTime(ParseTime(cell));
  // Where bad lines are skipped, a text among numbers costs only its line.
  if (!first_text_ && !place.layout->on_bad_line)
    first_text_ = {place.Location(), std::string(cell)};
  if (!LooksLikeNumber(cell)) {
    if (spellings_.size() <= kFewSpellings) spellings_.emplace(cell.substr(0, kLongestSpelling));
    return;
  }
  ++tallies_[kNearNumbers];
  if (!first_near_number_) first_near_number_ = {place.Location(), std::string(cell)};
}

void ColumnProfile::ObserveTime(const TimeReading& time) {
  if (!time) return;
  ++tallies_[kTimes];
  tallies_[kAmbiguousTimes] += time.With(DateOrder::kUnknown) ? 0 : 1;
  if (time.day_first) {
    ++tallies_[kDayFirstTimes];
    day_first_times_.Add(*time.day_first);
  }
  if (time.month_first) {
    ++tallies_[kMonthFirstTimes];
    month_first_times_.Add(*time.month_first);
  }
}

nlohmann::json ColumnProfile::State() const {
  auto spellings = nlohmann::json::array();
  for (const std::string& spelling : spellings_) spellings.push_back(Packed(spelling));
  return {{"tallies", tallies_},
          {"spellings", spellings},
          {"has_text", first_text_.has_value()},
          {"values", values_.State()},
          {"day_first", day_first_times_.State()},
          {"month_first", month_first_times_.State()},
          {"text_spellings", text_spellings_.State()},
          {"distinct", distinct_.State()},
          {"distinct_texts", distinct_texts_.State()}};
}

void ColumnProfile::Merge(const nlohmann::json& state) {
  for (size_t i = 0; i < kTallies; ++i) tallies_[i] += state.at("tallies").at(i).get<uint64_t>();
  for (const nlohmann::json& spelling : state.at("spellings"))
    spellings_.insert(UnpackedText(spelling));
  if (state.at("has_text").get<bool>()) first_text_.emplace();
  values_.Merge(state.at("values"));
  day_first_times_.Merge(state.at("day_first"));
  month_first_times_.Merge(state.at("month_first"));
  text_spellings_.Merge(state.at("text_spellings"));
  distinct_.Merge(state.at("distinct"));
  distinct_texts_.Merge(state.at("distinct_texts"));
}

absl::StatusOr<Column> ColumnProfile::Decide() const {
  KVTRAIN_ASSIGN(Column column, DecideKind());
  if (column.is_numeric()) {
    const NumberProfile::Summary summary = values_.AsFeature();
    column.scale = summary.scale;
    column.bounds = summary.bounds;
    column.quantiles = values_.Quantiles();
  } else if (column.kind == Column::Kind::kTime) {
    const NumberProfile& times =
        column.date_order == DateOrder::kMonthFirst ? month_first_times_ : day_first_times_;
    const NumberProfile::Summary summary = times.AsFeature();
    column.scale = summary.scale;
    // A trend is not carried on into the future.
    if (const std::optional<OutlierBounds>& bounds = summary.bounds)
      column.bounds = {bounds->min_ordinary, bounds->max_ordinary, bounds->min_ordinary,
                       bounds->max_ordinary};
    column.quantiles = times.Quantiles();
  } else if (column.kind == Column::Kind::kText) {
    column.respelled = text_spellings_.Result();
    std::vector<uint64_t>& ids = column.respelled.ids;
    std::replace(ids.begin(), ids.end(), uint64_t{0}, seed_);
    std::sort(ids.begin(), ids.end());
  }
  const bool has_value_ids =
      column.kind == Column::Kind::kText || column.kind == Column::Kind::kRecurringNumber;
  if (tallies_[kFilled] > 0 && Recurs() && has_value_ids) {
    column.recurring_values = static_cast<uint64_t>(std::round(Distinct()));
    column.sample_ids = (column.is_numeric() ? distinct_ : distinct_texts_).sample();
  }
  return column;
}

double ColumnProfile::Share(Tally tally) const {
  return static_cast<double>(tallies_[tally]) /
         static_cast<double>(std::max<uint64_t>(tallies_[kFilled], 1));
}

double ColumnProfile::Distinct() const {
  return std::min(distinct_.Count(), static_cast<double>(tallies_[kFilled]));
}

bool ColumnProfile::Recurs() const {
  return Distinct() * kRecurring <= static_cast<double>(tallies_[kFilled]);
}

std::optional<DateOrder> ColumnProfile::OrderOfTimes() const {
  const bool day_first = Share(kDayFirstTimes) == 1;
  const bool month_first = Share(kMonthFirstTimes) == 1;
  if (day_first != month_first) return day_first ? DateOrder::kDayFirst : DateOrder::kMonthFirst;
  if (day_first && tallies_[kAmbiguousTimes] == 0) return DateOrder::kUnknown;
  return std::nullopt;
}

absl::StatusOr<Column> ColumnProfile::DecideKind() const {
  const bool infers = declared_ == Declared::kNothing && tallies_[kFilled] > 0;
  if (const std::optional<DateOrder> order = OrderOfTimes(); infers && order)
    return Column{.name = name_, .kind = Column::Kind::kTime, .date_order = *order};
  const bool prose = !Recurs() && Share(kSpaces) >= kSpacesOfProse;
  if (infers &&
      (Share(kBracketed) >= kMostlyBracketed || (Share(kBarred) >= kSomeBarred && !prose)))
    return Column{name_, Column::Kind::kList};
  const bool mostly_numbers = Share(kNumbers) + Share(kNearNumbers) >= kMostlyNumbers ||
                              (spellings_.size() <= kFewSpellings && Distinct() > kManyNumbers);
  if (declared_ == Declared::kNumeric || (infers && mostly_numbers && !HoldsCodes())) {
    if (first_text_) {
      const auto& [location, cell] = first_near_number_.value_or(*first_text_);
      return Invalid(location, ": column ", Quoted(name_), " holds numbers, but ", Quoted(cell),
                     " ", WhyNoNumber(cell, DecimalMark::kUnknown),
                     "; write numbers as 1234.5 and leave missing ones empty, or name the column "
                     "in --text or --ignore");
    }
    return Column{name_, tallies_[kFractions] == 0 && Recurs() ? Column::Kind::kRecurringNumber
                                                               : Column::Kind::kNumber};
  }
  return Column{name_, prose ? Column::Kind::kWords : Column::Kind::kText};
}

std::string ColumnProfile::Describe(const Column& column) const {
  std::string text;
  if (column.is_numeric()) {
    text = absl::StrFormat("number: mean %.4g, deviation %.4g", column.scale.mean,
                           column.scale.deviation);
    if (column.bounds && values_.HasOutliers(*column.bounds)) {
      absl::StrAppendFormat(&text, ", but for outliers beyond %.6g to %.6g", column.bounds->low,
                            column.bounds->high);
    }
  } else if (column.kind == Column::Kind::kTime) {
    const OutlierBounds range = column.bounds.value_or(OutlierBounds{});
    constexpr std::array kOrders = {"", ", day first", ", month first"};
    text = absl::StrCat("time: from ", DescribeTime(range.low), " to ", DescribeTime(range.high),
                        kOrders[static_cast<size_t>(column.date_order)]);
  } else if (column.kind == Column::Kind::kList) {
    text = absl::StrFormat("list: %.2g items on average", 1 + Share(kFurtherItems));
  } else {
    text = column.kind == Column::Kind::kWords ? "words" : DescribeText();
  }
  if (column.kind != Column::Kind::kTime && Share(kTimes) >= kMostlyNumbers) {
    text += Share(kTimes) < 1 ? "; not times, since some cells are none"
                              : "; not times, since the order of day and month is unclear";
  }
  if (tallies_[kMissing] > 0) absl::StrAppend(&text, "; ", tallies_[kMissing], " missing");
  return text;
}

std::string ColumnProfile::DescribeText() const {
  return absl::StrFormat("text: about %.0f different%s%s", Distinct(),
                         HoldsCodes() && tallies_[kNumbers] > 0 ? " codes" : "",
                         NearlyAllDiffer() ? ", so nearly all; consider --ignore" : "");
}

bool ColumnProfile::NearlyAllDiffer() const {
  return tallies_[kFilled] > 100 && Distinct() > 0.9 * static_cast<double>(tallies_[kFilled]);
}

bool ColumnProfile::HoldsCodes() const {
  const bool zero_led =
      tallies_[kZeroLed] > 0 && Share(kZeroLed) >= kZeroLedShare * Share(kNumbers);
  // Whole numbers too long for a double are codes, unless they are few (outliers) or never recur
  // (measurements, such as times in nanoseconds).
  const bool long_codes = 2 * tallies_[kBeyondDoubles] > tallies_[kNumbers] && !NearlyAllDiffer();
  return tallies_[kFractions] == 0 && tallies_[kNearNumbers] == 0 &&
         (NamesIds(name_) || zero_led || long_codes);
}

double ColumnProfile::Features(const Column& column) const {
  if (column.kind == Column::Kind::kList) return 2 + Share(kFurtherItems);
  if (column.kind != Column::Kind::kWords) return static_cast<double>(column.fields());
  return 2 * static_cast<double>(tallies_[kSpaces] + tallies_[kFilled]) /
         static_cast<double>(tallies_[kFilled] + tallies_[kMissing]);
}

}  // namespace kvtrain

#include "worker/data/text/times.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/civil_time.h"
#include "worker/data/text/numbers.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxTimeBytes = 64;
constexpr std::array<absl::string_view, 12> kMonthNames = {
    "january", "february", "march",     "april",   "may",      "june",
    "july",    "august",   "september", "october", "november", "december"};
constexpr std::array<absl::string_view, 7> kWeekdayNames = {
    "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"};

std::optional<double> StartOfDay(int year, int month, int day) {
  const absl::CivilDay date(year, month, day);
  if (date.month() != month || date.day() != day) return std::nullopt;
  return static_cast<double>(absl::CivilSecond(date) - absl::CivilSecond(1970));
}

// Each Take call removes what it names from the front of the text, or leaves the text as it is.
class TimeScanner {
 public:
  explicit TimeScanner(absl::string_view text) : text_(text) {}

  TimeReading Read() {
    if (const std::optional<double> clock = TimeScanner(text_).ClockAtEnd()) return {clock, clock};
    if (TakeName(kWeekdayNames)) SkipAny(",. ");
    TimeReading reading = TakeDate();
    if (!reading || text_.empty()) return reading;
    SkipAny("T_, ");
    const std::optional<double> clock = ClockAtEnd();
    if (!clock) return {};
    if (reading.day_first) *reading.day_first += *clock;
    if (reading.month_first) *reading.month_first += *clock;
    return reading;
  }

 private:
  bool Take(absl::string_view word) {
    if (!absl::StartsWithIgnoreCase(text_, word)) return false;
    text_.remove_prefix(word.size());
    return true;
  }

  void SkipAny(absl::string_view letters) {
    text_.remove_prefix(std::min(text_.find_first_not_of(letters), text_.size()));
  }

  size_t DigitsAhead() const {
    return std::find_if_not(text_.begin(), text_.end(), absl::ascii_isdigit) - text_.begin();
  }

  // Gives -1, which fits nowhere, for another number of digits.
  int TakeNumber(size_t min_digits, size_t max_digits) {
    const size_t digits = std::min(DigitsAhead(), max_digits);
    if (digits < min_digits) return -1;
    int value = 0;
    for (size_t i = 0; i < digits; ++i) value = 10 * value + (text_[i] - '0');
    text_.remove_prefix(digits);
    return value;
  }

  // The number, from 1, of the name of which the text has three letters or more.
  template <size_t kCount>
  std::optional<int> TakeName(const std::array<absl::string_view, kCount>& names) {
    const size_t letters =
        std::find_if_not(text_.begin(), text_.end(), absl::ascii_isalpha) - text_.begin();
    for (size_t i = 0; i < kCount && letters >= 3; ++i) {
      if (letters <= names[i].size() && Take(names[i].substr(0, letters))) return i + 1;
    }
    return std::nullopt;
  }

  // As in POSIX, 69 is 1969 and 68 is 2068.
  int TakeYear() {
    if (DigitsAhead() == 4) return TakeNumber(4, 4);
    if (DigitsAhead() != 2) return -1;
    const int year = TakeNumber(2, 2);
    return year + (year < 69 ? 2000 : 1900);
  }

  TimeReading TakeDate() {
    if (DigitsAhead() == 4) return TakeYearFirst();
    std::optional<int> month = TakeName(kMonthNames);
    if (month) SkipAny(". -");
    const int first = TakeNumber(1, 2);
    if (first < 0) return {};
    const bool is_ordinal = Take("st") || Take("nd") || Take("rd") || Take("th");
    const absl::string_view mark = text_.substr(0, 1);
    SkipAny(",./- ");
    if (!month) month = TakeName(kMonthNames);
    if (!month)
      return is_ordinal || mark == "," || mark == " " ? TimeReading() : TakeRest(first, mark);
    SkipAny(",./- ");
    const int year = TakeYear();
    const std::optional<double> date = year < 0 ? std::nullopt : StartOfDay(year, *month, first);
    return {date, date};
  }

  TimeReading TakeYearFirst() {
    const int year = TakeYear();
    const absl::string_view mark = text_.substr(0, 1);
    if (!(Take("-") || Take("/") || Take("."))) return {};
    const int month = TakeNumber(1, 2);
    if (!Take(mark)) return {};
    const std::optional<double> date = StartOfDay(year, month, TakeNumber(1, 2));
    return {date, date};
  }

  // The rest of a date of three numbers whose year is last. With points, the day is always first,
  // and the year must be whole, since 1.2.10 is more likely a version.
  TimeReading TakeRest(int first, absl::string_view mark) {
    const int second = TakeNumber(1, 2);
    if (mark.empty() || !Take(mark) || (mark == "." && DigitsAhead() != 4)) return {};
    const int year = TakeYear();
    if (year < 0) return {};
    const std::optional<double> day_first = StartOfDay(year, second, first);
    return {day_first, mark == "." ? day_first : StartOfDay(year, first, second), mark != "."};
  }

  // The seconds of a time of day, less its offset from UTC, if that is all of the text.
  std::optional<double> ClockAtEnd() {
    int hour = TakeNumber(1, 2);
    if (hour < 0 || !Take(":")) return std::nullopt;
    const int minute = TakeNumber(2, 2);
    const int second = Take(":") ? TakeNumber(2, 2) : 0;
    // Spreadsheets round fractions of a second away, so those are left out everywhere.
    if (Take(".") || Take(",")) text_.remove_prefix(DigitsAhead());
    SkipAny(" \u202f");
    if (const bool after_noon = Take("pm"); after_noon || Take("am")) {
      if (hour > 12) return std::nullopt;
      hour = hour % 12 + (after_noon ? 12 : 0);
    }
    const std::optional<int> offset = TakeOffset();
    if (hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 60 || !offset ||
        !text_.empty())
      return std::nullopt;
    return 3600 * hour + 60 * minute + second - *offset;
  }

  std::optional<int> TakeOffset() {
    SkipAny(" ");
    if (Take("z")) return 0;
    if (!Take("utc")) Take("gmt");
    const bool is_behind = Take("-");
    if (!is_behind && !Take("+")) return 0;
    const int hours = TakeNumber(2, 2);
    const int minutes = Take(":") || DigitsAhead() > 0 ? TakeNumber(2, 2) : 0;
    if (hours < 0 || hours > 14 || minutes < 0 || minutes > 59) return std::nullopt;
    return (is_behind ? -60 : 60) * (60 * hours + minutes);
  }

  absl::string_view text_;
};

}  // namespace

std::optional<double> TimeReading::With(DateOrder order) const {
  if (order != DateOrder::kUnknown) return order == DateOrder::kDayFirst ? day_first : month_first;
  if (day_first && month_first && day_first != month_first) return std::nullopt;
  return day_first ? day_first : month_first;
}

TimeReading ParseTime(absl::string_view cell) {
  if (cell.size() > kMaxTimeBytes || std::all_of(cell.begin(), cell.end(), absl::ascii_isalnum))
    return {};
  return TimeScanner(cell).Read();
}

std::optional<double> TimeOfNumber(double number) {
  if (number >= 19000101 && number <= 21001231 && number == std::floor(number)) {
    const auto digits = static_cast<int>(number);
    return StartOfDay(digits / 10000, digits / 100 % 100, digits % 100);
  }
  constexpr double kFirstTime = 473385600;
  constexpr double kLastTime = 4102444800;
  for (const double per_second : {1.0, 1e3, 1e6, 1e9}) {
    const double seconds = std::floor(number / per_second);
    if (seconds >= kFirstTime && seconds < kLastTime) return seconds;
  }
  return std::nullopt;
}

std::optional<double> ReadTime(absl::string_view cell, DateOrder order) {
  if (const TimeReading reading = ParseTime(cell)) return reading.With(order);
  const std::optional<double> number = ParseNumber(cell);
  return number ? TimeOfNumber(*number) : std::nullopt;
}

const char* WhyNoTime(absl::string_view cell, DateOrder order) {
  if (!ParseTime(cell)) return "is not one; write them as 2024-01-31 or 2024-01-31 13:45:00";
  return order == DateOrder::kUnknown
             ? "may have its day or its month first; write it as 2024-01-31"
             : "has its day and month in another order than the others; write it as 2024-01-31";
}

}  // namespace kvtrain

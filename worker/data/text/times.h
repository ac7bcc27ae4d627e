// Dates and times as programs and people write them.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace kvtrain {

// Which comes first in a date such as 03/04/2024.
enum class DateOrder : uint8_t { kUnknown, kDayFirst, kMonthFirst };

// A cell's time in seconds since 1970, under each order that it can have. One with an offset is
// converted to UTC, and a time of day alone is on the first day.
struct TimeReading {
  explicit operator bool() const { return day_first || month_first; }
  // Nothing if the cell does not fit the order, or if that is unknown and matters.
  std::optional<double> With(DateOrder order) const;

  std::optional<double> day_first;
  std::optional<double> month_first;
  // Whether it is written in a way that leaves the order open.
  bool has_order = false;
};

// docs/data.md lists the spellings. No plain number is among them.
TimeReading ParseTime(absl::string_view cell);

// A date such as 20240131, or a Unix time from 1985 to 2100 in seconds, ms, µs or ns.
std::optional<double> TimeOfNumber(double number);

// Takes either kind of cell.
std::optional<double> ReadTime(absl::string_view cell, DateOrder order);
// Why ReadTime refuses the cell, as a phrase that follows the quoted cell in an error.
const char* WhyNoTime(absl::string_view cell, DateOrder order);

}  // namespace kvtrain

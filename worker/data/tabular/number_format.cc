#include "worker/data/tabular/number_format.h"

#include <cmath>
#include <utility>

#include "absl/strings/match.h"

namespace kvtrain {

absl::StatusOr<DecimalMark> ParseDecimalMark(const std::string& text) {
  if (text.empty()) return DecimalMark::kUnknown;
  if (text == "point" || text == ".") return DecimalMark::kPoint;
  if (text == "comma" || text == ",") return DecimalMark::kComma;
  return Invalid("--decimal takes point or comma, not ", Quoted(text));
}

NumberFormatDetector::NumberFormatDetector(std::vector<ColumnInfo> columns, size_t files,
                                           DecimalMark given)
    : columns_(std::move(columns)),
      given_(given),
      observed_(columns_.size()),
      statuses_(columns_.size()),
      marks_(files, std::vector(columns_.size(), DecimalMark::kUnknown)) {}

Amount NumberFormatDetector::Observe(size_t file, size_t column, absl::string_view cell,
                                     const RowReader& row) {
  if (file != file_) Finish();
  file_ = file;
  delimiter_ = row.layout().dialect.delimiter;
  ObservedMarks& observed = observed_[column];
  const auto note = [&](std::optional<LocatedCell>& first) {
    if (!first) first = {row.Location(), std::string(cell)};
  };
  const Amount amount = ParseAmount(cell);
  if (amount.is_ambiguous()) {
    note(observed.ambiguous);
    ++observed.ambiguous_count;
  } else if (amount.with_point && amount.with_comma) {
    const double size = std::abs(*amount.with_point);
    observed.has_small_whole |= size > 0 && size < 1000;
    observed.has_large_whole |= size >= 1000;
  } else if (amount.with_point || amount.with_comma) {
    note(amount.with_point ? observed.point_only : observed.comma_only);
  } else {
    observed.has_text = true;
    return amount;
  }
  if (!amount.currency.empty()) ObserveCurrency(column, amount.currency, cell, row);
  return amount;
}

void NumberFormatDetector::ObserveCurrency(size_t column, absl::string_view currency,
                                           absl::string_view cell, const RowReader& row) {
  std::string& known = columns_[column].number_format.currency;
  if (known.empty()) known = std::string(currency);
  if (known == currency || !statuses_[column].ok()) return;
  statuses_[column] =
      row.WithLocation(Invalid("column ", Quoted(columns_[column].name), " holds amounts in ",
                               known, ", but ", Quoted(cell), " is in another currency"));
}

void NumberFormatDetector::Finish() {
  const DecimalMark of_file = MarkOfFile();
  for (size_t column = 0; column < columns_.size(); ++column) {
    const absl::StatusOr<DecimalMark> mark = MarkOfColumn(column, of_file);
    statuses_[column].Update(mark.status());
    if (!mark.ok() || *mark == DecimalMark::kUnknown) continue;
    marks_[file_][column] = columns_[column].number_format.mark = *mark;
    columns_[column].number_format.delimiter = delimiter_;
    found_decimal_comma_ |= *mark == DecimalMark::kComma && observed_[column].ambiguous;
  }
  observed_.assign(columns_.size(), {});
}

// The mark on which all columns of numbers agree, if any of them shows one.
DecimalMark NumberFormatDetector::MarkOfFile() const {
  bool point = false;
  bool comma = false;
  for (const ObservedMarks& observed : observed_) {
    point |= !observed.has_text && observed.point_only;
    comma |= !observed.has_text && observed.comma_only;
  }
  if (point == comma) return DecimalMark::kUnknown;
  return point ? DecimalMark::kPoint : DecimalMark::kComma;
}

absl::StatusOr<DecimalMark> NumberFormatDetector::MarkOfColumn(size_t column,
                                                               DecimalMark of_file) const {
  const ObservedMarks& observed = observed_[column];
  const ColumnInfo& info = columns_[column];
  if (observed.point_only && observed.comma_only) {
    return Invalid(observed.comma_only->location, ": in column ", Quoted(info.name), ", ",
                   Quoted(observed.comma_only->cell), " needs a decimal comma, but ",
                   Quoted(observed.point_only->cell), " at ", observed.point_only->location,
                   " a decimal point; write them alike, or name the column in --text or --ignore");
  }
  if (observed.point_only) return DecimalMark::kPoint;
  if (observed.comma_only) return DecimalMark::kComma;
  if (!observed.ambiguous) return of_file;
  const DecimalMark earlier =
      info.number_format.delimiter == delimiter_ ? info.number_format.mark : DecimalMark::kUnknown;
  for (const DecimalMark mark : {given_, of_file, earlier}) {
    if (mark != DecimalMark::kUnknown) return mark;
  }
  const auto& [location, cell] = *observed.ambiguous;
  if (ImpliesPoint(info, observed, cell)) return DecimalMark::kPoint;
  return Invalid(location, ": in column ", Quoted(info.name), ", the ",
                 absl::StrContains(cell, '.') ? "point" : "comma", " of ", Quoted(cell),
                 " may part thousands or decimals; pass --decimal point or --decimal comma");
}

// Whether a column has a decimal point although each of its marks has three digits after it, as
// `cell`'s has.
bool NumberFormatDetector::ImpliesPoint(const ColumnInfo& info, const ObservedMarks& observed,
                                        absl::string_view cell) const {
  // Of so many fractions written without their last zeros, some would have had fewer digits.
  constexpr uint64_t kManyCells = 50;
  if (info.number_format.mark == DecimalMark::kComma) return false;
  const std::string& currency = info.number_format.currency;
  const bool has_comma = absl::StrContains(cell, ',');
  // In the countries of these currencies, a comma separates thousands.
  if (has_comma && (currency == "$" || currency == "£" || currency == "¥" || currency == "₹"))
    return true;
  // Spreadsheets separate cells with semicolons where a comma is the decimal mark.
  if (!has_comma) {
    return (delimiter_ != ';' && (currency.empty() || currency == "$")) || info.declared ||
           observed.has_large_whole;
  }
  return delimiter_ != ';' && observed.has_small_whole && !observed.has_large_whole &&
         (delimiter_ == ',' || observed.ambiguous_count >= kManyCells);
}

}  // namespace kvtrain

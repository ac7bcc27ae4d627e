#include "worker/data/tabular/number_format.h"

#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "worker/data/packed_json.h"

namespace kvtrain {
namespace {

// Of so many fractions written without their last zeros, some would have had fewer digits.
constexpr uint64_t kManyAmbiguousCells = 50;

}  // namespace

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
                                     const RecordPlace& place) {
  if (file != file_) Finish();
  file_ = file;
  delimiter_ = place.layout->dialect.delimiter;
  Amount amount = ParseAmount(cell);
  // In a format that has numbers of its own, 1.234 is one of those.
  if (place.layout->format != Layout::Format::kDelimited && amount.is_ambiguous() &&
      ParseNumber(cell))
    amount.with_comma.reset();
  bool is_telling = ObserveMarks(amount, cell, place, observed_[column]);
  if (!amount.currency.empty() && (amount.with_point || amount.with_comma))
    is_telling |= ObserveCurrency(column, amount.currency, cell, place);
  // No long text is a number, so its start does as well.
  constexpr size_t kLongestNumber = 512;
  if (is_telling)
    telling_cells_.push_back({file, column, std::string(cell.substr(0, kLongestNumber))});
  return amount;
}

bool NumberFormatDetector::ObserveMarks(const Amount& amount, absl::string_view cell,
                                        const RecordPlace& place, ObservedMarks& observed) {
  const auto note = [&](std::optional<LocatedCell>& first) {
    if (first) return false;
    first = {place.Location(), std::string(cell)};
    return true;
  };
  if (amount.is_ambiguous()) {
    note(observed.ambiguous);
    if (observed.ambiguous_count == kManyAmbiguousCells) return false;
    ++observed.ambiguous_count;
    return true;
  }
  if (amount.with_point && amount.with_comma) {
    const double size = std::abs(*amount.with_point);
    return size > 0 &&
           !std::exchange(size < 1000 ? observed.has_small_whole : observed.has_large_whole, true);
  }
  if (!amount.with_point && !amount.with_comma) return !std::exchange(observed.has_text, true);
  return note(amount.with_point ? observed.point_only : observed.comma_only);
}

bool NumberFormatDetector::ObserveCurrency(size_t column, absl::string_view currency,
                                           absl::string_view cell, const RecordPlace& place) {
  std::string& known = columns_[column].number_format.currency;
  if (known == currency || (!known.empty() && !statuses_[column].ok())) return false;
  if (known.empty()) {
    known = std::string(currency);
  } else {
    statuses_[column] =
        Invalid(place.Location(), ": column ", Quoted(columns_[column].name), " holds amounts in ",
                known, ", but ", Quoted(cell), " is in another currency");
  }
  return true;
}

nlohmann::json NumberFormatDetector::State() const {
  auto state = nlohmann::json::array();
  for (const auto& [file, column, cell] : telling_cells_)
    state.push_back({file, column, Packed(cell)});
  return state;
}

void NumberFormatDetector::Merge(const nlohmann::json& state, const std::vector<Layout>& files) {
  for (const nlohmann::json& each : state) {
    const size_t file = each.at(0);
    Observe(file, each.at(1), UnpackedText(each.at(2)), {&files.at(file), 0});
  }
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
         (delimiter_ == ',' || observed.ambiguous_count >= kManyAmbiguousCells);
}

}  // namespace kvtrain

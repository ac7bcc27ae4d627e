#include "worker/data/tabular/notation.h"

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

NotationFinder::NotationFinder(std::vector<Subject> subjects, size_t files, DecimalMark given)
    : subjects_(std::move(subjects)),
      given_(given),
      evidence_(subjects_.size()),
      statuses_(subjects_.size()),
      marks_(files, std::vector(subjects_.size(), DecimalMark::kUnknown)) {}

Amount NotationFinder::Observe(size_t file, size_t column, absl::string_view cell,
                               const RowReader& row) {
  if (file != file_) Finish();
  file_ = file;
  delimiter_ = row.layout().dialect.delimiter;
  Evidence& evidence = evidence_[column];
  const auto note = [&](std::optional<Sighting>& first) {
    if (!first) first = {row.Place(), std::string(cell)};
  };
  const Amount amount = ParseAmount(cell);
  if (amount.is_ambiguous()) {
    note(evidence.ambiguous);
    ++evidence.ambiguous_count;
  } else if (amount.with_point && amount.with_comma) {
    const double size = std::abs(*amount.with_point);
    evidence.has_small_whole |= size > 0 && size < 1000;
    evidence.has_large_whole |= size >= 1000;
  } else if (amount.with_point || amount.with_comma) {
    note(amount.with_point ? evidence.point_only : evidence.comma_only);
  } else {
    evidence.has_text = true;
    return amount;
  }
  if (!amount.currency.empty()) ObserveCurrency(column, amount.currency, cell, row);
  return amount;
}

void NotationFinder::ObserveCurrency(size_t column, absl::string_view currency,
                                     absl::string_view cell, const RowReader& row) {
  std::string& known = subjects_[column].notation.currency;
  if (known.empty()) known = std::string(currency);
  if (known == currency || !statuses_[column].ok()) return;
  statuses_[column] =
      row.Here(Invalid("column ", Quoted(subjects_[column].name), " holds amounts in ", known,
                       ", but ", Quoted(cell), " is in another currency"));
}

void NotationFinder::Finish() {
  const DecimalMark of_file = MarkOfFile();
  for (size_t column = 0; column < subjects_.size(); ++column) {
    const absl::StatusOr<DecimalMark> mark = MarkOfColumn(column, of_file);
    statuses_[column].Update(mark.status());
    if (!mark.ok() || *mark == DecimalMark::kUnknown) continue;
    marks_[file_][column] = subjects_[column].notation.mark = *mark;
    subjects_[column].notation.delimiter = delimiter_;
    settled_on_comma_ |= *mark == DecimalMark::kComma && evidence_[column].ambiguous;
  }
  evidence_.assign(subjects_.size(), {});
}

// The mark on which all columns of numbers agree, if any of them shows one.
DecimalMark NotationFinder::MarkOfFile() const {
  bool point = false;
  bool comma = false;
  for (const Evidence& evidence : evidence_) {
    point |= !evidence.has_text && evidence.point_only;
    comma |= !evidence.has_text && evidence.comma_only;
  }
  if (point == comma) return DecimalMark::kUnknown;
  return point ? DecimalMark::kPoint : DecimalMark::kComma;
}

absl::StatusOr<DecimalMark> NotationFinder::MarkOfColumn(size_t column, DecimalMark of_file) const {
  const Evidence& evidence = evidence_[column];
  const Subject& subject = subjects_[column];
  if (evidence.point_only && evidence.comma_only) {
    return Invalid(evidence.comma_only->place, ": in column ", Quoted(subject.name), ", ",
                   Quoted(evidence.comma_only->cell), " needs a decimal comma, but ",
                   Quoted(evidence.point_only->cell), " at ", evidence.point_only->place,
                   " a decimal point; write them alike, or name the column in --text or --ignore");
  }
  if (evidence.point_only) return DecimalMark::kPoint;
  if (evidence.comma_only) return DecimalMark::kComma;
  if (!evidence.ambiguous) return of_file;
  const DecimalMark earlier =
      subject.notation.delimiter == delimiter_ ? subject.notation.mark : DecimalMark::kUnknown;
  for (const DecimalMark mark : {given_, of_file, earlier}) {
    if (mark != DecimalMark::kUnknown) return mark;
  }
  const auto& [place, cell] = *evidence.ambiguous;
  if (ImpliesPoint(subject, evidence, cell)) return DecimalMark::kPoint;
  return Invalid(place, ": in column ", Quoted(subject.name), ", the ",
                 absl::StrContains(cell, '.') ? "point" : "comma", " of ", Quoted(cell),
                 " may part thousands or decimals; pass --decimal point or --decimal comma");
}

// For a column in which every mark has three digits after it, as `cell`'s has.
bool NotationFinder::ImpliesPoint(const Subject& subject, const Evidence& evidence,
                                  absl::string_view cell) const {
  // Of so many fractions written without their last zeros, some would have had fewer digits.
  constexpr uint64_t kManyCells = 50;
  if (subject.notation.mark == DecimalMark::kComma) return false;
  const std::string& currency = subject.notation.currency;
  const bool has_comma = absl::StrContains(cell, ',');
  // Where these are at home a comma parts thousands.
  if (has_comma && (currency == "$" || currency == "£" || currency == "¥" || currency == "₹"))
    return true;
  // Spreadsheets part cells with semicolons where a comma is the decimal mark.
  if (!has_comma) {
    return (delimiter_ != ';' && (currency.empty() || currency == "$")) || subject.declared ||
           evidence.has_large_whole;
  }
  return delimiter_ != ';' && evidence.has_small_whole && !evidence.has_large_whole &&
         (delimiter_ == ',' || evidence.ambiguous_count >= kManyCells);
}

}  // namespace kvtrain

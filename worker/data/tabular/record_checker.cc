#include "worker/data/tabular/record_checker.h"

#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

std::vector<NumberFormatDetector::ColumnInfo> ColumnInfosOf(const Schema& schema,
                                                            const NumberFormat& label) {
  std::vector<NumberFormatDetector::ColumnInfo> columns;
  columns.reserve(schema.columns().size() + 1);
  for (const Column& column : schema.columns())
    columns.push_back({column.name, column.number_format});
  columns.push_back({schema.label(), label});
  return columns;
}

}  // namespace

RecordChecker::RecordChecker(const Schema& schema, size_t files, DecimalMark given,
                             const std::optional<NumberFormat>& target)
    : schema_(schema),
      points_(schema.columns().size(), DecimalMark::kPoint),
      number_formats_(ColumnInfosOf(schema, target.value_or(NumberFormat())), files, given) {
  if (schema.rules() == kLiteralRules) return;
  for (size_t i = 0; i < schema.columns().size(); ++i) {
    if (schema.columns()[i].is_numeric()) watched_.push_back(i);
  }
  if (target) watched_.push_back(schema.columns().size());
}

absl::Status RecordChecker::Check(size_t file, const RowReader& row,
                                  std::span<const size_t> indices, Example& example) {
  for (const size_t column : watched_) {
    const absl::string_view cell = row.cells()[indices[column]];
    if (!IsMissing(cell)) number_formats_.Observe(file, column, cell, row.place());
  }
  return schema_.Encode(row.cells(), indices, points_, example);
}

absl::StatusOr<std::vector<std::vector<DecimalMark>>> RecordChecker::Finish() {
  number_formats_.Finish();
  for (const size_t column : watched_) KVTRAIN_TRY(number_formats_.status(column));
  return number_formats_.marks();
}

}  // namespace kvtrain

#include "worker/data/tabular/record_checker.h"

#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

std::vector<NotationFinder::Subject> SubjectsOf(const Schema& schema, const Notation& label) {
  std::vector<NotationFinder::Subject> subjects;
  subjects.reserve(schema.columns().size() + 1);
  for (const Column& column : schema.columns()) subjects.push_back({column.name, column.notation});
  subjects.push_back({schema.label(), label});
  return subjects;
}

}  // namespace

RecordChecker::RecordChecker(const Schema& schema, size_t files, DecimalMark given,
                             const std::optional<Notation>& target)
    : schema_(schema),
      points_(schema.columns().size(), DecimalMark::kPoint),
      notations_(SubjectsOf(schema, target.value_or(Notation())), files, given) {
  if (schema.rules() == kLiteralRules) return;
  for (size_t i = 0; i < schema.columns().size(); ++i) {
    if (schema.columns()[i].is_numeric()) watched_.push_back(i);
  }
  if (target) watched_.push_back(schema.columns().size());
}

absl::Status RecordChecker::Check(size_t file, const RowReader& row, std::span<const size_t> places,
                                  Example& example) {
  for (const size_t column : watched_) {
    const absl::string_view cell = row.cells()[places[column]];
    if (!IsMissing(cell)) notations_.Observe(file, column, cell, row);
  }
  return schema_.Encode(row.cells(), places, points_, example);
}

absl::StatusOr<std::vector<std::vector<DecimalMark>>> RecordChecker::Finish() {
  notations_.Finish();
  for (const size_t column : watched_) KVTRAIN_TRY(notations_.status(column));
  return notations_.marks();
}

}  // namespace kvtrain

#include "worker/data/tabular/unknown_values.h"

#include <algorithm>
#include <utility>

#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

constexpr double kNearlyAll = 0.9;
// Fewer unknown cells than this may be a few new customers.
constexpr uint64_t kMinCells = 20;
// Where training had this many values, fewer than kMinValues new ones may be a new day or shop.
constexpr uint64_t kManyValues = 20;
constexpr uint64_t kMinValues = 10;

}  // namespace

UnknownValues::UnknownValues(const Schema& schema, std::function<bool(uint64_t)> knows,
                             std::span<const size_t> allowed_columns)
    : schema_(schema),
      knows_(std::move(knows)),
      file_(schema.columns().size()),
      totals_(file_.size()) {
  for (const Column& column : schema.columns()) {
    // Limits on a table may have left the model without the training data's own values.
    const size_t known =
        std::count_if(column.sample_ids.begin(), column.sample_ids.end(), std::ref(knows_));
    watched_.push_back(2 * known > column.sample_ids.size());
  }
  for (const size_t column : allowed_columns) watched_[column] = false;
}

void UnknownValues::Observe(std::span<const absl::string_view> cells,
                            std::span<const size_t> indices, const Example& example) {
  for (size_t i = 0; i < example.features.size(); ++i) {
    const auto [id, value, field] = example.features[i];
    const size_t column = schema_.fields()[field].column;
    if (!watched_[column] || (i > 0 && example.features[i - 1].field == field)) continue;
    const absl::string_view cell = cells[indices[column]];
    const bool known = knows_(id);
    // Skips missing cells that training had too, and ambiguous numbers, whose values are not known
    // yet.
    if (IsMissing(cell)
            ? known
            : schema_.columns()[column].is_numeric() && ParseAmount(cell).is_ambiguous())
      continue;
    ColumnCounts& counts = file_[column];
    ++counts.cells;
    if (known) continue;
    if (counts.unknown++ == 0) counts.first_unknown = std::string(cell);
    if (counts.unknown_ids.size() < kMinValues) counts.unknown_ids.insert(id);
  }
}

std::vector<UnknownValues::Diagnostic> UnknownValues::EndFile() {
  std::vector<Diagnostic> diagnostics = Diagnose(file_);
  for (size_t column = 0; column < file_.size(); ++column) {
    ColumnCounts counts = std::exchange(file_[column], {});
    ColumnCounts& total = totals_[column];
    if (total.unknown == 0) total.first_unknown = counts.first_unknown;
    total.cells += counts.cells;
    total.unknown += counts.unknown;
    if (total.unknown_ids.size() < kMinValues) total.unknown_ids.merge(counts.unknown_ids);
  }
  return diagnostics;
}

std::vector<UnknownValues::Diagnostic> UnknownValues::Diagnose(
    const std::vector<ColumnCounts>& by_column) const {
  std::vector<Diagnostic> diagnostics;
  for (size_t i = 0; i < by_column.size(); ++i) {
    const ColumnCounts& counts = by_column[i];
    if (counts.unknown == 0 ||
        static_cast<double>(counts.unknown) < kNearlyAll * static_cast<double>(counts.cells))
      continue;
    const Column& column = schema_.columns()[i];
    const size_t values = counts.unknown_ids.size();
    diagnostics.push_back(
        {absl::StrCat("in column ", Quoted(column.name), ", ", counts.unknown, " of ", counts.cells,
                      " cells have values that training never saw, such as ",
                      Quoted(counts.first_unknown)),
         counts.unknown >= kMinCells &&
             (values >= kMinValues || column.recurring_values < kManyValues)});
  }
  return diagnostics;
}

}  // namespace kvtrain

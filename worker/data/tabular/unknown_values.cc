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
                             std::span<const size_t> excused_columns)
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
  for (const size_t column : excused_columns) watched_[column] = false;
}

void UnknownValues::Observe(std::span<const absl::string_view> cells,
                            std::span<const size_t> places, const Example& example) {
  for (size_t i = 0; i < example.features.size(); ++i) {
    const auto [id, value, column] = example.features[i];
    if (!watched_[column] || (i > 0 && example.features[i - 1].field == column)) continue;
    const absl::string_view cell = cells[places[column]];
    const bool known = knows_(id);
    // Gaps that training had too say nothing, and an ambiguous number's value is not settled yet.
    if (IsMissing(cell)
            ? known
            : schema_.columns()[column].is_numeric() && ParseAmount(cell).is_ambiguous())
      continue;
    Tally& tally = file_[column];
    ++tally.cells;
    if (known) continue;
    if (tally.unknown++ == 0) tally.first_unknown = std::string(cell);
    if (tally.unknown_ids.size() < kMinValues) tally.unknown_ids.insert(id);
  }
}

std::vector<UnknownValues::Finding> UnknownValues::EndFile() {
  std::vector<Finding> findings = FindingsIn(file_);
  for (size_t column = 0; column < file_.size(); ++column) {
    Tally tally = std::exchange(file_[column], {});
    Tally& total = totals_[column];
    if (total.unknown == 0) total.first_unknown = tally.first_unknown;
    total.cells += tally.cells;
    total.unknown += tally.unknown;
    if (total.unknown_ids.size() < kMinValues) total.unknown_ids.merge(tally.unknown_ids);
  }
  return findings;
}

std::vector<UnknownValues::Finding> UnknownValues::FindingsIn(
    const std::vector<Tally>& tallies) const {
  std::vector<Finding> findings;
  for (size_t i = 0; i < tallies.size(); ++i) {
    const Tally& tally = tallies[i];
    if (tally.unknown == 0 ||
        static_cast<double>(tally.unknown) < kNearlyAll * static_cast<double>(tally.cells))
      continue;
    const Column& column = schema_.columns()[i];
    const size_t values = tally.unknown_ids.size();
    findings.push_back(
        {absl::StrCat("in column ", Quoted(column.name), ", ", tally.unknown, " of ", tally.cells,
                      " cells have values that training never saw, such as ",
                      Quoted(tally.first_unknown)),
         tally.unknown >= kMinCells &&
             (values >= kMinValues || column.recurring_values < kManyValues)});
  }
  return findings;
}

}  // namespace kvtrain

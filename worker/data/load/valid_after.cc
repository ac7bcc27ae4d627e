#include "worker/data/load/valid_after.h"

#include "worker/data/tabular/row_reader.h"

namespace kvtrain {
namespace {

// Reads until a cell shows whether the day or the month comes first, or is of a kind that has
// neither order. That is mostly the first.
absl::StatusOr<DateOrder> FindDateOrder(const std::vector<Layout>& files, const std::string& column,
                                        const OnProgress& on_progress) {
  ProgressCounter progress(on_progress);
  for (const Layout& file : files) {
    KVTRAIN_ASSIGN(const std::vector<size_t> index, file.IndicesOf({&column, 1}));
    KVTRAIN_ASSIGN(const auto rows, RowReader::Open(file, file.start, {.columns = index}));
    for (;; progress.Add()) {
      KVTRAIN_ASSIGN(const bool found, rows->Next());
      if (!found) break;
      const TimeReading time = ParseTime(rows->cells()[index.front()]);
      if (!time || !time.has_order) return DateOrder::kUnknown;
      if (!time.month_first) return DateOrder::kDayFirst;
      if (!time.day_first) return DateOrder::kMonthFirst;
    }
  }
  return DateOrder::kUnknown;
}

}  // namespace

absl::StatusOr<std::vector<Layout>> SplitByTime(const std::string& flag,
                                                const OnProgress& on_progress,
                                                std::vector<Layout>& files) {
  const size_t equals = flag.rfind('=');
  if (equals == std::string::npos)
    return Invalid("--valid-after takes COLUMN=VALUE, not ", Quoted(flag));
  const std::string column = NormalName(flag.substr(0, equals));
  const absl::string_view value = TrimmedCell(absl::string_view(flag).substr(equals + 1));

  TimeSplit split{.is_time = static_cast<bool>(ParseTime(value))};
  if (split.is_time) {
    KVTRAIN_ASSIGN(split.order, FindDateOrder(files, column, on_progress));
  }
  const std::optional<double> bound =
      split.is_time ? ReadTime(value, split.order) : ParseNumber(value);
  if (!bound) {
    return Invalid("--valid-after: ", Quoted(value),
                   " is neither a number nor a time such as 2024-01-31 or 2024-01-31 13:45:00");
  }
  split.bound = *bound;
  std::vector<Layout> later;
  for (Layout& file : files) {
    KVTRAIN_ASSIGN(const std::vector<size_t> index, file.IndicesOf({&column, 1}));
    split.column = index.front();
    split.later_side = true;
    later.emplace_back(file).split = split;
    split.later_side = false;
    file.split = split;
  }
  return later;
}

}  // namespace kvtrain

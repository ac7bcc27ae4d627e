#include "worker/data/tabular/row_reader.h"

#include "worker/data/tabular/columnar_rows.h"
#include "worker/data/tabular/json_rows.h"
#include "worker/data/tabular/text_rows.h"

namespace kvtrain {

std::string RecordPlace::Location() const {
  return absl::StrCat(layout->path, layout->format == Layout::Format::kColumnar ? ": row " : ":",
                      line);
}

absl::StatusOr<std::unique_ptr<RowReader>> RowReader::Open(const Layout& layout) {
  return Open(layout, layout.start, Options());
}

absl::StatusOr<std::unique_ptr<RowReader>> RowReader::Open(const Layout& layout,
                                                           const LineReader::Bookmark& start,
                                                           const Options& options) {
  if (layout.format == Layout::Format::kColumnar)
    return OpenColumnarRows(layout, start.lines_before, options);
  absl::StatusOr<LineReader> lines =
      LineReader::Open(layout.path, layout.encoding, start, {options.keeps_marks, options.end});
  KVTRAIN_TRY(Within(layout.path, lines.status()));
  if (layout.format == Layout::Format::kJsonLines) return JsonRows(layout, *std::move(lines));
  return (layout.format == Layout::Format::kLibSvm ? LibSvmRows : DelimitedRows)(layout,
                                                                                 *std::move(lines));
}

absl::StatusOr<bool> RowReader::Next() {
  for (;;) {
    absl::StatusOr<bool> found = ReadRecord();
    if (!found.value_or(false)) return found;
    if (!layout_.partition_values.empty()) AddPartitionCells();
    if (!layout_.split) return true;
    const absl::StatusOr<bool> is_on_side = layout_.split->Has(cells_[layout_.split->column]);
    KVTRAIN_TRY(WithLocation(is_on_side.status()));
    if (*is_on_side) return true;
  }
}

void RowReader::AddPartitionCells() {
  const std::span<const absl::string_view> own = cells_.first(layout_.own_columns());
  with_partitions_.assign(own.begin(), own.end());
  with_partitions_.insert(with_partitions_.end(), layout_.partition_values.begin(),
                          layout_.partition_values.end());
  cells_ = with_partitions_;
}

absl::Status RowReader::Reject(const absl::Status& cause) const {
  if (!layout_.on_bad_line) return WithLocation(cause);
  layout_.on_bad_line(first_line_, cause);
  return absl::OkStatus();
}

}  // namespace kvtrain

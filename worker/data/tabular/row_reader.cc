#include "worker/data/tabular/row_reader.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace kvtrain {

absl::StatusOr<RowReader> RowReader::Open(const Layout& layout, const LineReader::Bookmark& start,
                                          bool keeps_marks) {
  absl::StatusOr<LineReader> lines =
      LineReader::Open(layout.path, layout.encoding, start, keeps_marks);
  KVTRAIN_TRY(Within(layout.path, lines.status()));
  return RowReader(layout, *std::move(lines));
}

absl::StatusOr<bool> RowReader::Next() {
  for (;;) {
    absl::StatusOr<bool> found = ReadRecord();
    KVTRAIN_TRY(WithLocation(found.status()));
    if (!*found) return false;
    if (splitter_.is_blank()) {
      empty_records_ += cells().empty() ? 0 : 1;
      continue;
    }
    const size_t width = layout_->names.size();
    const auto is_empty = [](absl::string_view cell) { return cell.empty(); };
    if (cells().size() < width ||
        !std::all_of(cells().begin() + static_cast<ptrdiff_t>(width), cells().end(), is_empty)) {
      KVTRAIN_TRY(
          Reject(Invalid("the record has ", cells().size(), " cells, not ", width,
                         cells().size() > width
                             ? "; a cell that holds the delimiter, or a decimal comma, needs quotes"
                             : "")));
    } else if (!IsHeader()) {
      return true;
    }
  }
}

absl::StatusOr<bool> RowReader::ReadRecord() {
  first_line_ = lines_.line_number() + 1;
  for (;;) {
    KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, lines_.Next());
    if (!line && splitter_.in_quotes()) return Invalid("a quote is never closed");
    if (!line) return false;
    absl::StatusOr<bool> whole = splitter_.Add(*line);
    if (whole.value_or(false)) return true;
    if (layout_->on_bad_line) {
      layout_->on_bad_line(first_line_++,
                           whole.ok() ? Invalid("a quote is not closed") : whole.status());
      splitter_ = Splitter(layout_->dialect);
    } else if (!whole.ok()) {
      return whole;
    }
  }
}

absl::Status RowReader::Reject(const absl::Status& cause) const {
  if (!layout_->on_bad_line) return WithLocation(cause);
  layout_->on_bad_line(first_line_, cause);
  return absl::OkStatus();
}

bool RowReader::IsHeader() const {
  return layout_->has_header &&
         std::equal(layout_->names.begin(), layout_->names.end(), cells().begin(),
                    [](const std::string& name, absl::string_view cell) {
                      return absl::EqualsIgnoreCase(name, cell);
                    });
}

std::string RowReader::Location() const { return absl::StrCat(layout_->path, ":", first_line_); }

}  // namespace kvtrain

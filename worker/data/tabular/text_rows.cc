#include "worker/data/tabular/text_rows.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace kvtrain {
namespace {

class DelimitedRowReader final : public TextRows {
 public:
  using TextRows::TextRows;

  size_t empty_records() const override { return empty_records_; }

 private:
  absl::StatusOr<bool> ReadRecord() override {
    for (;;) {
      absl::StatusOr<bool> found = SplitLines();
      KVTRAIN_TRY(WithLocation(found.status()));
      if (!*found) return false;
      cells_ = splitter_.cells();
      if (splitter_.is_blank()) {
        empty_records_ += cells_.empty() ? 0 : 1;
        continue;
      }
      const size_t width = layout().own_columns();
      const auto is_empty = [](absl::string_view cell) { return cell.empty(); };
      if (cells_.size() < width || !std::ranges::all_of(cells_.subspan(width), is_empty)) {
        KVTRAIN_TRY(Reject(
            Invalid("the record has ", cells_.size(), " cells, not ", width,
                    cells_.size() > width
                        ? "; a cell that holds the delimiter, or a decimal comma, needs quotes"
                        : "")));
      } else if (!IsHeader()) {
        return true;
      }
    }
  }

  absl::StatusOr<bool> SplitLines() {
    first_line_ = lines_.line_number() + 1;
    for (;;) {
      KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, lines_.Next());
      if (!line && splitter_.in_quotes()) return Invalid("a quote is never closed");
      if (!line) return false;
      absl::StatusOr<bool> whole = splitter_.Add(*line);
      if (whole.value_or(false)) return true;
      if (layout().on_bad_line) {
        layout().on_bad_line(first_line_++,
                             whole.ok() ? Invalid("a quote is not closed") : whole.status());
        splitter_ = Splitter(layout().dialect);
      } else if (!whole.ok()) {
        return whole;
      }
    }
  }

  bool IsHeader() const {
    const std::span<const std::string> names(layout().names.data(), layout().own_columns());
    return layout().has_header &&
           std::equal(names.begin(), names.end(), cells_.begin(), absl::EqualsIgnoreCase);
  }

  Splitter splitter_{layout().dialect};
  size_t empty_records_ = 0;
};

class LibSvmRowReader final : public TextRows {
 public:
  using TextRows::TextRows;

 private:
  absl::StatusOr<bool> ReadRecord() override {
    do {
      KVTRAIN_ASSIGN(const std::optional<absl::string_view> line, NextRecordLine());
      if (!line) return false;
      line_ = *line;
    } while (line_.front() == '#');
    cells_ = {&line_, 1};
    return true;
  }

  absl::string_view line_;
};

}  // namespace

absl::StatusOr<std::optional<absl::string_view>> TextRows::NextRecordLine() {
  for (;;) {
    first_line_ = lines_.line_number() + 1;
    const absl::StatusOr<std::optional<absl::string_view>> line = lines_.Next();
    KVTRAIN_TRY(WithLocation(line.status()));
    if (!*line) return std::nullopt;
    if (const absl::string_view text = absl::StripAsciiWhitespace(**line); !text.empty())
      return text;
  }
}

std::unique_ptr<RowReader> DelimitedRows(const Layout& layout, LineReader lines) {
  return std::make_unique<DelimitedRowReader>(layout, std::move(lines));
}

std::unique_ptr<RowReader> LibSvmRows(const Layout& layout, LineReader lines) {
  return std::make_unique<LibSvmRowReader>(layout, std::move(lines));
}

}  // namespace kvtrain

#include "worker/data/tabular/columnar_rows.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/data/columnar/columnar_file.h"
#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

// How many cells are decoded at a time: few enough for the cache, or where the file has to find its
// place again each time, enough to be worth that.
constexpr size_t kCellsAtOnce = 1 << 15;
constexpr size_t kCellsPerSeek = 1 << 18;
constexpr size_t kMinRowsAtOnce = 64;
constexpr size_t kMaxRowsAtOnce = 1 << 14;

class ColumnarRowReader final : public RowReader {
 public:
  ColumnarRowReader(const Layout& layout, std::unique_ptr<ColumnarFile> file, uint64_t first,
                    const Options& options)
      : RowReader(layout),
        file_(std::move(file)),
        end_(options.end),
        expected_(options.expected_records),
        saves_memory_(options.saves_memory),
        columns_(layout.own_columns()),
        views_(columns_.size()) {
    using Wanted = CellColumn::Wanted;
    first_line_ = first;
    numbers_.assign(layout.names.size(), NAN);
    const auto want = [&](size_t column, Wanted wanted) {
      if (column < columns_.size()) columns_[column].wanted = wanted;
    };
    for (size_t i = 0; i < columns_.size() && !options.columns.empty(); ++i)
      want(i, Wanted::kNothing);
    for (const size_t column : options.numeric) want(column, Wanted::kNumbers);
    for (const size_t column : options.columns) want(column, Wanted::kTexts);
    if (layout.split) want(layout.split->column, Wanted::kTexts);
  }

  LineReader::Bookmark Mark() const override { return {.lines_before = first_line_}; }

 private:
  absl::StatusOr<bool> ReadRecord() override {
    if (row_ == rows_) KVTRAIN_TRY(Within(layout().path, Decode()));
    if (rows_ == 0) return false;
    for (const size_t i : of_numbers_) numbers_[i] = columns_[i].numbers[row_];
    for (const size_t i : of_texts_) {
      const CellColumn& column = columns_[i];
      const size_t start = row_ == 0 ? 0 : column.ends[row_ - 1];
      views_[i] = TrimmedCell({column.text.data() + start, column.ends[row_] - start});
    }
    cells_ = views_;
    ++row_;
    ++first_line_;
    return true;
  }

  absl::Status Decode() {
    const size_t cells = saves_memory_ ? kCellsPerSeek : kCellsAtOnce;
    size_t count = std::clamp(cells / columns_.size(), kMinRowsAtOnce, kMaxRowsAtOnce);
    if (expected_ > 0 && !layout().split) count = std::min(count, expected_);
    count = std::min(count, end_ - first_line_);
    row_ = rows_ = 0;
    if (count == 0) return absl::OkStatus();
    KVTRAIN_ASSIGN(rows_, file_->Read(first_line_, count, !saves_memory_, columns_));
    expected_ -= std::min(expected_, rows_);
    of_numbers_.clear();
    of_texts_.clear();
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (!columns_[i].numbers.empty()) of_numbers_.push_back(i);
      if (!columns_[i].ends.empty()) of_texts_.push_back(i);
    }
    return absl::OkStatus();
  }

  const std::unique_ptr<ColumnarFile> file_;
  const uint64_t end_;
  uint64_t expected_;
  const bool saves_memory_;

  // The rows that have been decoded, and the next of them.
  std::vector<CellColumn> columns_;
  size_t rows_ = 0;
  size_t row_ = 0;
  std::vector<size_t> of_numbers_;
  std::vector<size_t> of_texts_;
  std::vector<absl::string_view> views_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowReader>> OpenColumnarRows(const Layout& layout, uint64_t first,
                                                            const RowReader::Options& options) {
  absl::StatusOr<std::unique_ptr<ColumnarFile>> file = ColumnarFile::Open(layout.path);
  KVTRAIN_TRY(Within(layout.path, file.status()));
  if ((*file)->names().size() != layout.own_columns())
    return Invalid(layout.path, ": its columns have changed since it was first read");
  return std::make_unique<ColumnarRowReader>(layout, *std::move(file), first, options);
}

}  // namespace kvtrain

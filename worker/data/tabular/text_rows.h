#pragma once

#include <memory>
#include <utility>

#include "worker/data/tabular/row_reader.h"

namespace kvtrain {

// A RowReader over the lines of a text file.
class TextRows : public RowReader {
 public:
  TextRows(const Layout& layout, LineReader lines) : RowReader(layout), lines_(std::move(lines)) {}

  size_t lines_of_record() const final { return lines_.line_number() - first_line_ + 1; }
  LineReader::Bookmark Mark() const final { return lines_.Mark(); }

 protected:
  // For formats with a record on each line: the next that is not blank, or nothing at the end.
  absl::StatusOr<std::optional<absl::string_view>> NextRecordLine();

  LineReader lines_;
};

// CSV and its kin. It skips blank records and repeated headers.
std::unique_ptr<RowReader> DelimitedRows(const Layout& layout, LineReader lines);
// A record's one cell is its line. It skips blank lines and comments.
std::unique_ptr<RowReader> LibSvmRows(const Layout& layout, LineReader lines);

}  // namespace kvtrain

#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/data/tabular/layout.h"

namespace kvtrain {

// A cell and its "FILE:LINE", kept for an error message.
struct LocatedCell {
  std::string location;
  std::string cell;
};

// Reads the records of a table, and checks that each has the layout's columns. It skips blank
// records and repeated headers. Its errors name the file and the line.
class RowReader {
 public:
  // The layout must outlive it. With `keeps_marks`, Mark() may be called.
  static absl::StatusOr<RowReader> Open(const Layout& layout, const LineReader::Bookmark& start,
                                        bool keeps_marks = false);

  // False at the end of the file.
  absl::StatusOr<bool> Next();

  const Layout& layout() const { return *layout_; }
  // The record's cells, at least as many as the layout has names. Valid until the next call.
  const std::vector<absl::string_view>& cells() const { return splitter_.cells(); }

  // "FILE:LINE", of the record's first line.
  std::string Location() const;
  absl::Status WithLocation(const absl::Status& status) const {
    return status.ok() ? status : Within(Location(), status);
  }

  // Returns the error of a bad record with its location, or OK if the layout skips such records.
  absl::Status Reject(const absl::Status& cause) const;

  // More than 1 if a quoted cell has a newline.
  size_t lines_of_record() const { return lines_.line_number() - first_line_ + 1; }
  // How many records so far were skipped because all their cells were empty.
  size_t empty_records() const { return empty_records_; }

  // The position from which the next record is read.
  LineReader::Bookmark Mark() const { return lines_.Mark(); }

 private:
  RowReader(const Layout& layout, LineReader lines)
      : layout_(&layout), lines_(std::move(lines)), splitter_(layout.dialect) {}

  absl::StatusOr<bool> ReadRecord();
  bool IsHeader() const;

  const Layout* layout_;
  LineReader lines_;
  Splitter splitter_;
  size_t first_line_ = 0;
  size_t empty_records_ = 0;
};

}  // namespace kvtrain

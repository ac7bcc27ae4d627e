#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/data/tabular/layout.h"

namespace kvtrain {

// A cell that an error may have to name.
struct Sighting {
  std::string place;
  std::string cell;
};

// The records of a table, each checked to have the layout's columns. Blank ones are passed over,
// and so is a header that comes again. Its errors name the file and the line.
class RowReader {
 public:
  // The layout must outlive it. With `keeps_marks`, Mark() may be called.
  static absl::StatusOr<RowReader> Open(const Layout& layout, const LineReader::Bookmark& start,
                                        bool keeps_marks = false);

  // False at the end of the file.
  absl::StatusOr<bool> Next();

  const Layout& layout() const { return *layout_; }
  // At least as many as the layout has names. Valid until the next call.
  const std::vector<absl::string_view>& cells() const { return splitter_.cells(); }

  // "FILE:LINE", of the record's first line.
  std::string Place() const;
  absl::Status Here(const absl::Status& status) const {
    return status.ok() ? status : Within(Place(), status);
  }

  // More than 1 if a quoted cell has a newline.
  size_t lines_of_record() const { return lines_.line_number() - first_line_ + 1; }
  // How many records so far have had cells, all of them empty.
  size_t empty_records() const { return empty_records_; }

  // From which the next record is read.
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

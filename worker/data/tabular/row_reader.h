#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/data/tabular/layout.h"

namespace kvtrain {

// A cell and its "FILE:LINE", kept for an error message.
struct LocatedCell {
  std::string location;
  std::string cell;
};

struct RecordPlace {
  // "FILE:LINE", or for a columnar file "FILE: row N".
  std::string Location() const;

  const Layout* layout;
  size_t line;
};

// Reads the records of a table in any format, each with a cell for every name of the layout. Its
// errors name the file and the line.
class RowReader {
 public:
  struct Options {
    // Whether Mark may be called.
    bool keeps_marks = false;
    // Where to stop: a byte of a plain text file, or a row of a columnar one.
    uint64_t end = UINT64_MAX;
    // A columnar file leaves other columns empty, unless there are none of these. It gives those
    // that are only in `numeric` through numbers(), if their type allows.
    std::vector<size_t> columns;
    std::vector<size_t> numeric;
    // About how many records will be read, and whether many other readers are open meanwhile.
    uint64_t expected_records = UINT64_MAX;
    bool saves_memory = false;
  };

  // The layout must outlive it.
  static absl::StatusOr<std::unique_ptr<RowReader>> Open(const Layout& layout,
                                                         const LineReader::Bookmark& start,
                                                         const Options& options);
  static absl::StatusOr<std::unique_ptr<RowReader>> Open(const Layout& layout);

  virtual ~RowReader() = default;

  // False at the end of the file.
  absl::StatusOr<bool> Next();

  const Layout& layout() const { return layout_; }
  // These are valid until the next call. There are no numbers, or one for each cell: NaN, unless it
  // takes the cell's place.
  std::span<const absl::string_view> cells() const { return cells_; }
  std::span<const double> numbers() const { return numbers_; }

  // That of the record's first line.
  RecordPlace place() const { return {&layout_, first_line_}; }
  absl::Status WithLocation(const absl::Status& status) const {
    return status.ok() ? status : Within(place().Location(), status);
  }

  // Returns the error of a bad record with its location, or OK if the layout skips such records.
  absl::Status Reject(const absl::Status& cause) const;

  // More than 1 if a quoted cell has a newline.
  virtual size_t lines_of_record() const { return 1; }
  // How many records so far were skipped because all their cells were empty.
  virtual size_t empty_records() const { return 0; }

  // The position from which the next record is read. A columnar file's rows count as its lines.
  virtual LineReader::Bookmark Mark() const = 0;

 protected:
  explicit RowReader(const Layout& layout) : layout_(layout) {}

  // Sets the members below, with a cell for each of the file's own columns or more.
  virtual absl::StatusOr<bool> ReadRecord() = 0;

  std::span<const absl::string_view> cells_;
  std::vector<double> numbers_;
  size_t first_line_ = 0;

 private:
  void AddPartitionCells();

  const Layout& layout_;
  std::vector<absl::string_view> with_partitions_;
};

}  // namespace kvtrain

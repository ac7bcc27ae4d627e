// Parquet and Arrow files. Apache Arrow reads them, in a library that is loaded when one is opened.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {

// The cells of one column in consecutive rows. It has either texts or numbers, or neither if it is
// not wanted.
struct CellColumn {
  enum class Wanted : uint8_t {
    kNothing,
    kTexts,
    // Texts all the same, unless the column's type is an integer or a double.
    kNumbers,
  };

  Wanted wanted = Wanted::kTexts;
  // The texts, one after another, and where each ends.
  std::string text;
  std::vector<size_t> ends;
  // NaN where a value is missing.
  std::vector<double> numbers;
};

// Errors give the cause, and leave it to the caller to say where.
class ColumnarFile {
 public:
  struct Source {
    std::string path;
    bool is_remote = false;
    std::shared_ptr<const blob::Reader> bytes;
  };

  static absl::StatusOr<std::unique_ptr<ColumnarFile>> Open(const std::string& path);

  virtual ~ColumnarFile() = default;

  // Each member of a struct is a column, such as "address.city".
  virtual const std::vector<std::string>& names() const = 0;
  virtual absl::StatusOr<uint64_t> CountRows() = 0;

  // Fills a column for each name, from row `first` on, which is not before the last call's end.
  // Returns how many rows that was: at most `count`, and 0 only at the end. With `goes_on` it keeps
  // a page of each column for the next call; without, that call has to find its place again.
  virtual absl::StatusOr<size_t> Read(uint64_t first, size_t count, bool goes_on,
                                      std::span<CellColumn> columns) = 0;
};

extern "C" void KvtrainOpenColumnarFile(const ColumnarFile::Source& source,
                                        absl::StatusOr<std::unique_ptr<ColumnarFile>>& file);

}  // namespace kvtrain

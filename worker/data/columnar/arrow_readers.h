// The inside of libkvtrain_columnar.so. Its readers throw, as Parquet's own do.
#pragma once

#include <arrow/io/interfaces.h>

#include <memory>

#include "worker/data/columnar/columnar_file.h"

namespace kvtrain {

// Carries the error of a read through Arrow, so that a store's failure keeps its kind.
struct ReadFailure {
  absl::Status status;
};

// A ColumnarFile whose errors are exceptions: ReadFailure, or Arrow's.
class ThrowingReader {
 public:
  virtual ~ThrowingReader() = default;
  virtual uint64_t CountRows() = 0;
  virtual size_t Read(uint64_t first, size_t count, bool goes_on,
                      std::span<CellColumn> columns) = 0;

  std::vector<std::string> names;
};

std::shared_ptr<arrow::Buffer> ReadRange(const blob::Reader& file, int64_t offset, int64_t bytes);
std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(std::shared_ptr<const blob::Reader> file);

std::unique_ptr<ThrowingReader> OpenParquet(const ColumnarFile::Source& source);
// Arrow's IPC format: a file, which is Feather 2, or a stream.
std::unique_ptr<ThrowingReader> OpenIpc(const ColumnarFile::Source& source, bool is_stream);

}  // namespace kvtrain

#pragma once

#include <parquet/metadata.h>

#include <cstdint>
#include <memory>

#include "worker/data/columnar/columnar_file.h"

namespace kvtrain {

// Reads one column of one row group, a page at a time. Arrow's own table reader cannot start in the
// middle of a row group, which shuffling needs.
class ParquetColumn {
 public:
  // It starts at the group's row `first`. The arguments must outlive it.
  static std::unique_ptr<ParquetColumn> Open(const ColumnarFile::Source& source,
                                             const parquet::RowGroupMetaData& group, int column,
                                             int64_t first);

  virtual ~ParquetColumn() = default;
  virtual void Read(size_t rows, CellColumn& out) = 0;
};

}  // namespace kvtrain

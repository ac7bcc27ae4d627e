#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kernels/portable.h"
#include "server/storage/disk/disk.h"

namespace kvtrain {

// Where one RowMap's rows are on the disk, and their form there. A value is the number of reshapes
// that the row has had, the step that last touched it if the table drops rows, and the row. So a
// reshape rewrites nothing: an older row is padded when it is read.
struct StoredRows {
  size_t HeaderBytes() const { return sizeof(reshapes) + (has_touched ? sizeof(uint64_t) : 0); }

  void Encode(const std::byte* row, uint64_t touched, std::string& value) const {
    value.resize(HeaderBytes() + row_bytes);
    auto* const bytes = reinterpret_cast<std::byte*>(value.data());
    StoreAt(bytes, 0, reshapes);
    if (has_touched) StoreAt(bytes + sizeof(reshapes), 0, touched);
    std::copy_n(row, row_bytes, bytes + HeaderBytes());
  }

  uint64_t TouchedOf(std::string_view value) const {
    return has_touched ? LoadAt<uint64_t>(value.data() + sizeof(reshapes)) : 0;
  }

  void Decode(std::string_view value, std::byte* row) const {
    const auto* const bytes = reinterpret_cast<const std::byte*>(value.data());
    const size_t count = LoadAt<uint32_t>(bytes) == reshapes ? row_bytes : kept_bytes;
    std::fill_n(std::copy_n(bytes + HeaderBytes(), count, row), row_bytes - count, std::byte{0});
  }

  std::shared_ptr<Disk::Range> range;
  size_t row_bytes = 0;
  bool has_touched = false;
  size_t kept_bytes = 0;
  uint32_t reshapes = 0;
};

}  // namespace kvtrain

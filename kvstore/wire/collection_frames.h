// The frames of a collection's pushes and pulls, for one partition.
//
// A frame starts with a 32-bit count for each table, padded to 8 bytes. Then come each table's ids,
// and in a push its rows after them. A pull's reply is each table's rows. A single table is treated
// as a collection whose frames have no counts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/portable.h"
#include "kvstore/base/bytes.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// The count of a table for which a push has no gradient. A gradient with no rows is still a step.
constexpr uint32_t kTableLeftOut = UINT32_MAX;

inline size_t CountsBytes(const KeyLayout& layout) {
  if (!layout.is_collection()) return 0;
  return DivideRoundingUp(layout.table_widths().size(), 2) * sizeof(uint64_t);
}

inline void StoreCount(const KeyLayout& layout, std::byte* frame, size_t table, uint32_t count) {
  if (!layout.is_collection()) return;
  // The padding, which the next table's count overwrites.
  if (table % 2 == 0) StoreAt(frame, table + 1, uint32_t{0});
  StoreAt(frame, table, count);
}

// One table's ids and rows in a frame.
struct TableSlice {
  size_t table;
  size_t count;
  size_t offset;
  size_t bytes;
};

// Calls visit(TableSlice) for each table that is not left out. `rows` is the encoding of a push's
// rows. Returns false if the frame is malformed, but visits only slices that lie within it.
template <typename Visit>
bool ForEachTableSlice(const KeyLayout& layout, const Bytes& frame, std::optional<Encoding> rows,
                       Visit visit) {
  size_t offset = CountsBytes(layout);
  if (frame.size() < offset) return frame.empty();
  for (size_t table = 0; table < layout.table_widths().size(); ++table) {
    const size_t entry_bytes =
        sizeof(uint64_t) + (rows ? EncodedBytes(*rows, layout.table_widths()[table]) : 0);
    const size_t count =
        layout.is_collection() ? LoadAt<uint32_t>(frame.data(), table) : frame.size() / entry_bytes;
    if (count == kTableLeftOut) continue;
    const size_t bytes = count * entry_bytes;
    if (bytes > frame.size() - offset) return false;
    visit(TableSlice{table, count, offset, bytes});
    offset += bytes;
  }
  return offset == frame.size();
}

// A reply to CHANGED_ROWS that is a `difference` has a bit for each id of the pull, and then the
// rows of those whose bits are set. It is empty if nothing has changed.
inline size_t BitmapBytes(size_t ids) { return DivideRoundingUp(ids, 8); }

}  // namespace kvtrain

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "worker/predict/sorted_rows.h"

namespace kvtrain {

class KeyLayout;

// A table of an exported model or of a checkpoint. It reads only the rows that are looked up, and
// is thread-safe.
class MappedTable {
 public:
  // Each partition's newest file.
  using Partitions = std::vector<std::shared_ptr<const SortedRows>>;

  // `layout` says which partition has an id, and may be null if there is only one.
  MappedTable(size_t width, Partitions partitions,
              std::shared_ptr<const KeyLayout> layout = nullptr)
      : width_(width), partitions_(std::move(partitions)), layout_(std::move(layout)) {}

  size_t width() const { return width_; }

  // Makes `rows` a row for each id, of zeros if the table has none. `found` says which it has.
  void LookUp(std::span<const uint64_t> ids, std::vector<float>& rows,
              std::vector<bool>* found = nullptr) const;
  bool Has(uint64_t id) const;

 private:
  struct Search;

  Search Start(uint64_t id) const;

  size_t width_;
  Partitions partitions_;
  std::shared_ptr<const KeyLayout> layout_;
};

}  // namespace kvtrain

#pragma once

#include <cstdint>

#include "server/stores/row_slab.h"
#include "server/stores/store.h"

namespace kvtrain {

// One partition's rows of a table or a row-sparse key, each followed by its optimizer state.
// The layout must outlive it.
class RowStore final : public Store {
 public:
  RowStore(const KeyLayout& layout, uint32_t partition);

  absl::Status CheckValues(Encoding encoding, const Bytes& frame) const override;
  absl::Status CheckIds(const Bytes& ids) const override;
  absl::Status Load(const Bytes& frame, Scratch& scratch) override;
  void Apply(const Round& round, Scratch& scratch) override;
  Bytes Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
             proto::Reply& reply) override;

 private:
  // A frame is ids, and then `row_bytes` for each of them.
  absl::Status CheckFrame(const Bytes& frame, size_t row_bytes) const;
  size_t RowsIn(const Round::Term& term) const;
  // Leaves the distinct ids in scratch.merger, and their sums in scratch.sum.
  void Sum(const Round& round, Scratch& scratch) const;
  // Leaves those ids' rows in scratch.rows, and stores the ones that are new.
  void GatherRows(Scratch& scratch);
  Bytes ReadRows(const PullSpec& pull, const Bytes& ids);
  Bytes ReadAll(Encoding encoding);

  const KeyLayout& layout_;
  const uint32_t partition_;
  const size_t width_;
  const size_t value_bytes_;
  RowSlab rows_;
  OptimizerClock clock_;
};

}  // namespace kvtrain

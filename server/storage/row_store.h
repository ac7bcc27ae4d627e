#pragma once

#include <cstdint>
#include <span>

#include "server/storage/change_log.h"
#include "server/storage/row_slab.h"
#include "server/storage/store.h"

namespace kvtrain {

// One partition's rows of a table or a row-sparse key, each followed by its optimizer state.
// The layout and the budget must outlive it.
class RowStore final : public Store {
 public:
  RowStore(const KeyLayout& layout, uint32_t partition, MemoryBudget& budget,
           Arena* arena = nullptr);
  ~RowStore() override { budget_.Release(reserved_); }

  absl::Status CheckValues(Encoding encoding, const Bytes& frame) const override;
  absl::Status CheckIds(const Bytes& ids) const override;
  absl::Status Load(const Bytes& frame, Scratch& scratch) override;
  absl::Status Apply(const Round& round, Scratch& scratch) override;
  double SquaredNorm(const Round& round, Scratch& scratch) const override;
  absl::Status Write(const proto::Write& write, const Bytes& frame) override;
  Bytes Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
             proto::Reply& reply) override;
  // Writes the rows of `ids`, in the pull's encoding, one after another.
  void ReadRows(const PullSpec& pull, std::span<const std::byte> ids, std::byte* out) const;
  size_t rows() const override { return rows_.size(); }
  void Save(SafetensorsWriter& file, const std::string& prefix) const override;
  absl::Status Restore(std::span<const SavedShard> saved, Restoring what) override;

 private:
  // A frame is ids, and then `row_bytes` for each of them.
  absl::Status CheckFrame(const Bytes& frame, size_t row_bytes) const;
  size_t RowsIn(const Round::Term& term) const;
  // Leaves the distinct ids in scratch.merger, and their sums in scratch.sum.
  void Sum(const Round& round, Scratch& scratch) const;
  void AddTerm(const Round::Term& term, bool marked_as_zero, Scratch& scratch) const;
  // Leaves those ids' slots in scratch.slots, and reserves memory for what the round will add.
  absl::Status LookUp(Scratch& scratch, size_t row_bytes);
  absl::Status Reserve(size_t new_rows, size_t row_bytes, size_t new_candidates);
  // Stores the rows that are new and admitted, and notes that all of the round's have been used.
  void AdmitRows(Scratch& scratch);
  // Leaves the round's stored rows in scratch.rows, and their sums at the start of scratch.sum.
  void GatherRows(Scratch& scratch);
  // How many steps have pushed to a row that is not stored.
  uint32_t CountOf(uint64_t id);
  // Counts this step, and returns the row's slot if that admits it.
  uint32_t Admit(uint64_t id);
  // Stores a row with its first values, and returns its slot.
  uint32_t AddRow(uint64_t id);
  // Writes what a row that is not stored reads as. `working` is scratch memory.
  void ReadAbsentRow(const PullSpec& pull, uint64_t id, std::vector<std::byte>& working,
                     std::byte* out) const;
  // Every stored id, and then `count` values of each row, from its value `first` on.
  Bytes ReadAll(Encoding encoding, size_t first, size_t count);
  Bytes ReadChangedIds(uint64_t view_version, proto::Reply& reply);
  void DropAllBut(std::span<const uint64_t> sorted_ids);
  // Fills `slab` with those of the saved rows that belong to this partition.
  absl::Status Refill(RowSlab& slab, size_t row_bytes, std::span<const SavedShard> saved,
                      SavedRows SavedShard::*which);

  const KeyLayout& layout_;
  const uint32_t partition_;
  const size_t width_;
  const size_t value_bytes_;
  const uint32_t min_count_;
  MemoryBudget& budget_;
  Arena* const arena_;
  uint64_t reserved_ = 0;
  const RowLimits limits_;
  RowSlab rows_;
  // The counts of the ids that are not yet admitted.
  RowSlab candidates_;
  uint64_t step_ = 0;
  OptimizerClock clock_;
  // Kept for a row-sparse key, of which workers hold whole copies.
  ChangeLog changes_;
};

}  // namespace kvtrain

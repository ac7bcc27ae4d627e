#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/storage/change_log.h"
#include "server/storage/store.h"

namespace kvtrain {

class Disk;

// One partition's rows of a table or a row-sparse key, each followed by its optimizer state.
// The layout and the budget must outlive it. Without a disk, all rows are in memory.
class RowStore final : public Store {
 public:
  RowStore(const KeyLayout& layout, uint32_t partition, MemoryBudget& budget,
           Arena* arena = nullptr, const std::shared_ptr<Disk>& disk = nullptr);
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
  void ReadRows(const PullSpec& pull, std::span<const std::byte> ids, std::byte* out);
  void StartFetch(const Bytes& ids, const std::function<void()>& on_done) override {
    rows_->StartFetch({ids.data(), ids.size()}, on_done);
  }
  bool IsFetching() const override { return rows_->IsFetching(); }
  size_t rows() const override { return rows_->size(); }

  ShardImage Cut(Cutting purpose) override;
  absl::Status BeginRestore(const ShardImage& image, Restoring what) override;
  absl::Status RestoreRows(RowKind kind, const RowBatch& batch) override;
  // The limits may be tighter than they were.
  void EndRestore() override { Trim(); }

 private:
  // What a round does to the ids that have no rows, in a table with a min_count.
  struct Admission {
    // Those that it counts, and the slots of their counts.
    std::vector<uint64_t> waiting;
    std::vector<uint32_t> waiting_slots;
    // Those that get rows.
    std::vector<uint64_t> promoted;
  };

  size_t RowBytes(size_t state_values) const {
    return layout_.RowValueBytes() + layout_.WorkingBytes(state_values);
  }
  // A frame is ids, and then `row_bytes` for each of them.
  absl::Status CheckFrame(const Bytes& frame, size_t row_bytes) const;
  size_t RowsIn(const Round::Term& term) const;
  // Leaves the distinct ids in scratch.merger, and their sums in scratch.sum.
  void Sum(const Round& round, Scratch& scratch) const;
  void AddTerm(const Round::Term& term, bool marked_as_zero, Scratch& scratch) const;
  // Fetches the ids' rows and finds their slots. Returns how many have none.
  static size_t LookUp(RowMap& map, RowMap::Ids ids, std::vector<uint32_t>& slots);
  absl::Status Reserve(size_t new_rows, size_t row_bytes, size_t new_candidates);
  // Fills scratch.admitted, and keeps only those ids' slots and sums. It changes nothing else.
  Admission DecideAdmission(Scratch& scratch);
  void Count(Admission& admission);
  // Takes scratch.slots, adds the rows that are absent, and fills scratch.added and scratch.rows.
  void ChangeRows(RowMap::Ids ids, Scratch& scratch);
  void DrawFirstValues(RowMap::Ids ids, Scratch& scratch) const;
  void StoreValues(const std::byte* working, std::byte* row) const;
  void Trim();

  // In these two, `working` is scratch memory. The second writes what a row that is not stored
  // reads as.
  void EncodeValues(Encoding encoding, const std::byte* row, std::vector<std::byte>& working,
                    std::byte* out) const;
  void ReadAbsentRow(const PullSpec& pull, uint64_t id, std::vector<std::byte>& working,
                     std::byte* out) const;
  // The ids, and then the values or the state, of the rows that an ALL_ROWS, a SCAN or an
  // OPTIMIZER_STATE asks for. For any other subject, every id and nothing else.
  Bytes ReadMany(const PullSpec& pull);
  Bytes ReadPresence(const Bytes& ids);
  Bytes ReadChangedIds(uint64_t view_version, proto::Reply& reply);

  void Delete(RowMap::Ids ids);
  void DropAllBut(RowMap::Ids sorted_ids);
  void DropCounts(RowMap::Ids ids);

  const KeyLayout& layout_;
  const uint32_t partition_;
  const size_t width_;
  // Of a row's values in the working type.
  const size_t value_bytes_;
  const uint32_t min_count_;
  MemoryBudget& budget_;
  Arena* const arena_;
  uint64_t reserved_ = 0;
  const std::unique_ptr<RowMap> rows_;
  // The counts of the ids that are not yet admitted.
  const std::unique_ptr<RowMap> candidates_;
  uint64_t step_ = 0;
  OptimizerClock clock_;
  // Kept for a row-sparse key, of which workers hold whole copies.
  ChangeLog changes_;
};

}  // namespace kvtrain

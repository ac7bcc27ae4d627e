#include "server/storage/disk/disk_image.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "server/storage/disk/row_reads.h"

namespace kvtrain {
namespace {

// Each batch begins with a seek in every sorted run of the database, so it should be large.
constexpr size_t kDiskBatchBytes = 2 << 20;

class DiskImage final : public RowSource {
 public:
  DiskImage(std::shared_ptr<Disk> disk, StoredRows rows, std::shared_ptr<Disk::Range> log,
            std::optional<uint64_t> count)
      : disk_(std::move(disk)),
        snapshot_(disk_->TakeSnapshot()),
        rows_(std::move(rows)),
        log_(std::move(log)),
        count_(count) {}

  absl::StatusOr<uint64_t> Count() override {
    if (!count_) {
      uint64_t count = 0;
      WalkLog(kRowWritten, std::nullopt, [&](int64_t /*id*/) { return ++count > 0; });
      count_ = count;
    }
    KVTRAIN_TRY(disk_->failure());
    return *count_;
  }

  absl::StatusOr<std::vector<int64_t>> Dropped() override {
    std::vector<int64_t> ids;
    if (!log_) return ids;
    WalkLog(kRowDropped, std::nullopt, [&](int64_t id) {
      ids.push_back(id);
      return true;
    });
    KVTRAIN_TRY(disk_->failure());
    return ids;
  }

  std::unique_ptr<RowCursor> Open(Columns columns) override {
    return std::make_unique<Cursor>(*this, columns);
  }

 private:
  class Cursor final : public RowCursor {
   public:
    Cursor(DiskImage& image, Columns columns) : image_(image), columns_(columns) {}

    absl::Status Next(RowBatch& batch) override {
      batch.clear();
      batch.row_bytes = image_.rows_.row_bytes;
      image_.log_ ? image_.ReadChanged(after_, columns_, batch)
                  : image_.ReadAll(after_, columns_, batch);
      if (batch.size() > 0) after_ = KeyOfId(batch.ids.back());
      NoteProgress();
      return image_.disk_->failure();
    }

   private:
    DiskImage& image_;
    const Columns columns_;
    std::optional<DiskKey> after_;
  };

  size_t RowsAtOnce() const { return 1 + kDiskBatchBytes / (rows_.row_bytes + sizeof(DiskKey)); }

  void WalkLog(std::string_view kind, std::optional<DiskKey> after,
               absl::FunctionRef<bool(int64_t)> visit) {
    disk_->Walk(*log_, snapshot_, after, [&](const DiskKey& key, std::string_view value) {
      return value != kind || visit(IdOfKey(key));
    });
  }

  void ReadAll(std::optional<DiskKey> after, Columns columns, RowBatch& batch) {
    const size_t most = RowsAtOnce();
    if (columns == Columns::kAll) batch.rows.reserve(std::min(most, *count_) * rows_.row_bytes);
    disk_->Walk(*rows_.range, snapshot_, after, [&](const DiskKey& key, std::string_view value) {
      if (columns == Columns::kAll) {
        batch.rows.resize(batch.rows.size() + rows_.row_bytes);
        rows_.Decode(value, &batch.rows[batch.size() * rows_.row_bytes]);
      }
      if (rows_.has_touched) batch.touched.push_back(rows_.TouchedOf(value));
      batch.ids.push_back(IdOfKey(key));
      return batch.size() < most;
    });
  }

  void ReadChanged(std::optional<DiskKey> after, Columns columns, RowBatch& batch) {
    WalkLog(kRowWritten, after, [&](int64_t id) {
      batch.ids.push_back(id);
      return batch.size() < RowsAtOnce();
    });
    if (columns == Columns::kIds && !rows_.has_touched) return;
    RowReads reads(*disk_, rows_, snapshot_, batch.ids, nullptr);
    batch = reads.Take();
    if (!rows_.has_touched) batch.touched.clear();
  }

  const std::shared_ptr<Disk> disk_;
  const Disk::Snapshot snapshot_;
  const StoredRows rows_;
  // Null for a whole image.
  const std::shared_ptr<Disk::Range> log_;
  std::optional<uint64_t> count_;
};

}  // namespace

std::unique_ptr<RowSource> WholeDiskImage(std::shared_ptr<Disk> disk, StoredRows rows,
                                          uint64_t count) {
  return std::make_unique<DiskImage>(std::move(disk), std::move(rows), nullptr, count);
}

std::unique_ptr<RowSource> DeltaDiskImage(std::shared_ptr<Disk> disk, StoredRows rows,
                                          std::shared_ptr<Disk::Range> log) {
  return std::make_unique<DiskImage>(std::move(disk), std::move(rows), std::move(log),
                                     std::nullopt);
}

}  // namespace kvtrain

#include "server/storage/disk/row_reads.h"

#include <algorithm>
#include <span>
#include <utility>

namespace kvtrain {

RowReads::RowReads(Disk& disk, StoredRows rows, Disk::Snapshot snapshot, std::vector<int64_t> ids,
                   std::function<void()> on_done)
    : disk_(disk),
      rows_(std::move(rows)),
      snapshot_(std::move(snapshot)),
      on_done_(std::move(on_done)),
      batch_{.row_bytes = rows_.row_bytes, .ids = std::move(ids)},
      found_(batch_.size()),
      unread_(batch_.size()) {
  // One thread reads its ids one after another.
  static constexpr size_t kIdsPerTask = 16;
  batch_.touched.resize(batch_.size());
  batch_.rows.resize(batch_.size() * rows_.row_bytes);
  for (size_t first = 0; first < found_.size(); first += kIdsPerTask) {
    disk_.StartReading(
        [this, first] { Read(first, std::min(kIdsPerTask, found_.size() - first)); });
  }
}

void RowReads::Read(size_t first, size_t count) {
  disk_.Get(*rows_.range, snapshot_, std::span(batch_.ids).subspan(first, count),
            [&](size_t i, std::string_view value) {
              found_[first + i] = 1;
              batch_.touched[first + i] = rows_.TouchedOf(value);
              rows_.Decode(value, &batch_.rows[(first + i) * rows_.row_bytes]);
            });
  // Both happen under the lock, since a waiter may then destroy what they use.
  const std::lock_guard lock(mutex_);
  unread_ -= count;
  if (unread_ > 0) return;
  if (on_done_) on_done_();
  finished_.notify_all();
}

bool RowReads::done() const {
  const std::lock_guard lock(mutex_);
  return unread_ == 0;
}

void RowReads::Wait() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return unread_ == 0; });
}

RowBatch RowReads::Take() {
  Wait();
  return std::move(batch_);
}

}  // namespace kvtrain

#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "kvstore/format/shard_image.h"
#include "server/storage/disk/stored_rows.h"

namespace kvtrain {

// Reads rows by id on the disk's threads, several batches at once.
class RowReads {
 public:
  // The ids must rise. The thread that reads last calls `on_done`, unless that is empty.
  RowReads(Disk& disk, StoredRows rows, Disk::Snapshot snapshot, std::vector<int64_t> ids,
           std::function<void()> on_done);
  RowReads(const RowReads&) = delete;
  RowReads& operator=(const RowReads&) = delete;
  ~RowReads() { Wait(); }

  bool done() const;
  // Waits, and returns a row and a step for every id. It may be called once.
  RowBatch Take();
  // After Take: whether the id at this place has a row. Otherwise the batch has zeros.
  bool found(size_t place) const { return found_[place] != 0; }

 private:
  void Read(size_t first, size_t count);
  void Wait();

  Disk& disk_;
  const StoredRows rows_;
  const Disk::Snapshot snapshot_;
  const std::function<void()> on_done_;
  RowBatch batch_;
  std::vector<uint8_t> found_;

  mutable std::mutex mutex_;
  std::condition_variable finished_;
  size_t unread_;
};

}  // namespace kvtrain

// A server's local disk, as sorted sets of keys in RocksDB. Nothing on it outlives the server, so
// it has no write-ahead log.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/storage/disk/cache_pool.h"

namespace rocksdb {
class Snapshot;
class WriteBatch;
}  // namespace rocksdb

namespace kvtrain {

// Keys are in the order of these pairs.
using DiskKey = std::pair<uint64_t, uint64_t>;

// Keeps the order of ids as signed numbers.
inline DiskKey KeyOfId(uint64_t id) { return {id ^ (uint64_t{1} << 63), 0}; }
inline int64_t IdOfKey(const DiskKey& key) {
  return static_cast<int64_t>(KeyOfId(key.first).first);
}

// Thread-safe. After an error, reads may give anything, so nothing that was read may leave the
// server until failure() has been checked.
class Disk : public std::enable_shared_from_this<Disk> {
 public:
  // Some keys, apart from all others. They are dropped when it is destroyed.
  class Range {
   public:
    explicit Range(std::shared_ptr<Disk> disk);
    Range(const Range&) = delete;
    Range& operator=(const Range&) = delete;
    ~Range();

   private:
    friend class Disk;

    const std::shared_ptr<Disk> disk_;
    const uint64_t prefix_;
    uint64_t bytes_written_ = 0;
  };

  // Writes that take effect at Commit, in order. Only one thread may use a batch and write to its
  // ranges, which must live until then.
  class Batch {
   public:
    explicit Batch(Disk& disk);
    ~Batch();

    // It may commit what came before.
    void Put(Range& range, const DiskKey& key, std::string_view value);
    void Delete(Range& range, const DiskKey& key);
    void Commit();

   private:
    Disk& disk_;
    std::unique_ptr<rocksdb::WriteBatch> writes_;
  };

  // Reads through one give what was committed when it was taken, and through null what is now.
  using Snapshot = std::shared_ptr<const rocksdb::Snapshot>;

  // Takes a folder of its own under `parent`, and keeps its caches within the budget's cap.
  static absl::StatusOr<std::shared_ptr<Disk>> Open(const std::filesystem::path& parent,
                                                    std::shared_ptr<const MemoryBudget> budget);
  ~Disk();

  // Removes its files now, after which it may fail. That is quick, while destroying the stores of a
  // large table takes longer than a launcher waits.
  void Discard();

  CachePool& pool() { return pool_; }
  absl::Status failure() const;

  Snapshot TakeSnapshot();
  // Calls found(i, value) for each of the rising ids that has a value.
  void Get(const Range& range, const Snapshot& snapshot, std::span<const int64_t> ids,
           absl::FunctionRef<void(size_t, std::string_view)> found);
  // Calls visit(key, value) for the keys above `after` in turn, until it returns false.
  void Walk(const Range& range, const Snapshot& snapshot, std::optional<DiskKey> after,
            absl::FunctionRef<bool(const DiskKey&, std::string_view)> visit);

  // Runs a task that mostly waits for reads, beside many others. It must not own the disk.
  void StartReading(std::function<void()> task);
  // Soon rewrites the files that hold these keys, without their deleted and replaced values.
  void Purge(const Range& range, const DiskKey& first, const DiskKey& last);

 private:
  struct Database;

  Disk(std::unique_ptr<Database> database, uint64_t cache_bytes,
       std::shared_ptr<const MemoryBudget> budget);

  const std::unique_ptr<Database> database_;
  CachePool pool_;
};

}  // namespace kvtrain

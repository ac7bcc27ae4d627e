#include "server/storage/disk/disk.h"

#include <endian.h>
#include <rocksdb/cache.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kvstore/base/status.h"
#include "server/storage/disk/scratch_folder.h"
#include "server/storage/disk/thread_pool.h"

namespace kvtrain {
namespace {

// The parts of --server-memory, in hundredths. The rest, and kFixedBytes of the rows' part, is for
// messages, checkpoints, compaction and the program itself.
constexpr uint64_t kRowCachePart = 70;
constexpr uint64_t kFixedBytes = 250'000'000;
constexpr uint64_t kBlockCachePart = 10;
constexpr uint64_t kWriteBufferPart = 4;
constexpr int kWriteBuffers = 3;
// An SSD needs about this many reads at once to reach its rate.
constexpr size_t kReaderThreads = 32;

// Big-endian, so that the order of the bytes is that of the numbers. A second number of 0 is left
// out, which keeps that order.
class EncodedKey {
 public:
  EncodedKey(uint64_t prefix, const DiskKey& key)
      : words_{htobe64(prefix), htobe64(key.first), htobe64(key.second)} {}

  rocksdb::Slice slice() const {
    return {reinterpret_cast<const char*>(words_.data()),
            (words_[2] == 0 ? 2 : 3) * sizeof(uint64_t)};
  }

  static DiskKey Decode(const rocksdb::Slice& bytes) {
    std::array<uint64_t, 3> words{};
    std::copy_n(bytes.data(), std::min(bytes.size(), sizeof(words)),
                reinterpret_cast<char*>(words.data()));
    return {be64toh(words[1]), be64toh(words[2])};
  }

 private:
  std::array<uint64_t, 3> words_;
};

rocksdb::Options DatabaseOptions(uint64_t memory) {
  constexpr size_t kLeast = 1 << 20;
  constexpr size_t kLargestWriteBuffer = 256 << 20;
  // Indexes and filters are paged through the cache, so that memory does not grow with the table.
  rocksdb::BlockBasedTableOptions table;
  table.block_cache =
      rocksdb::NewLRUCache(std::max(kLeast, memory / 100 * kBlockCachePart), /*num_shard_bits=*/3,
                           /*strict_capacity_limit=*/false, /*high_pri_pool_ratio=*/0.95);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(14));
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.cache_index_and_filter_blocks = true;
  table.optimize_filters_for_memory = true;
  table.index_block_restart_interval = 8;
  table.checksum = rocksdb::kXXH3;

  rocksdb::Options options;
  options.create_if_missing = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.write_buffer_size =
      std::clamp(memory / 100 * kWriteBufferPart, kLeast, kLargestWriteBuffer);
  options.max_write_buffer_number = kWriteBuffers;
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  // Floats do not compress.
  options.compression = rocksdb::kNoCompression;
  // Levelled compaction rewrites a row several times as often, and the disk's time is what limits.
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.compaction_options_universal.max_size_amplification_percent = 100;
  options.compaction_options_universal.size_ratio = 30;
  options.compaction_options_universal.min_merge_width = 4;
  options.level0_file_num_compaction_trigger = 8;
  options.level0_slowdown_writes_trigger = 40;
  options.level0_stop_writes_trigger = 48;
  options.delayed_write_rate = 256 << 20;
  options.num_levels = 24;
  options.max_background_jobs = 4;
  // The page cache would hold a second copy of what the server caches, outside its cap.
  options.use_direct_reads = true;
  options.use_direct_io_for_flush_and_compaction = true;
  options.compaction_readahead_size = kLeast / 2;
  options.avoid_flush_during_shutdown = true;
  options.max_bgerror_resume_count = 0;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

rocksdb::WriteOptions WithoutLog() {
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  return options;
}

}  // namespace

struct Disk::Database {
  void Note(const rocksdb::Status& status) {
    if (status.ok()) return;
    const std::lock_guard lock(mutex);
    failure.Update(absl::InternalError(
        absl::StrCat("its --server-disk ", Quoted(parent.string()),
                     status.IsNoSpace() ? " is full: " : " failed: ", status.ToString())));
    failed = true;
  }

  void Purge(uint64_t prefix) {
    std::unique_lock lock(mutex);
    const auto [first_key, last_key] = purges.extract(prefix).mapped();
    lock.unlock();
    const EncodedKey first(prefix, first_key);
    const EncodedKey last(prefix, last_key);
    const rocksdb::Slice from = first.slice();
    const rocksdb::Slice to = last.slice();
    rocksdb::CompactRangeOptions options;
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    const rocksdb::Status status = db->CompactRange(options, &from, &to);
    if (!status.IsManualCompactionPaused()) Note(status);
  }

  std::filesystem::path parent;
  std::unique_ptr<ScratchFolder> folder;
  std::unique_ptr<rocksdb::DB> db;
  std::atomic<uint64_t> ranges = 0;
  std::atomic<bool> failed = false;
  std::atomic<bool> discarded = false;

  std::mutex mutex;
  absl::Status failure;
  // By a range's prefix: the first and last key that wait to be purged.
  std::map<uint64_t, std::pair<DiskKey, DiskKey>> purges;

  ThreadPool readers{kReaderThreads};
  ThreadPool purger{1};
};

Disk::Range::Range(std::shared_ptr<Disk> disk)
    : disk_(std::move(disk)), prefix_(++disk_->database_->ranges) {}

Disk::Range::~Range() {
  constexpr uint64_t kWholeFileBytes = 64 << 20;
  Database& database = *disk_->database_;
  if (bytes_written_ == 0 || database.discarded) return;
  const EncodedKey begin(prefix_, {});
  const EncodedKey end(prefix_ + 1, {});
  const rocksdb::Slice from = begin.slice();
  const rocksdb::Slice to = end.slice();
  rocksdb::ColumnFamilyHandle* const family = database.db->DefaultColumnFamily();
  database.Note(database.db->DeleteRange(WithoutLog(), family, from, to));
  if (bytes_written_ < kWholeFileBytes) return;
  database.Note(
      rocksdb::DeleteFilesInRange(database.db.get(), family, &from, &to, /*include_end=*/false));
}

Disk::Batch::Batch(Disk& disk) : disk_(disk) {}
Disk::Batch::~Batch() = default;

void Disk::Batch::Put(Range& range, const DiskKey& key, std::string_view value) {
  constexpr size_t kMostBytes = 256 << 10;
  if (writes_ && writes_->GetDataSize() > kMostBytes) Commit();
  if (!writes_) writes_ = std::make_unique<rocksdb::WriteBatch>();
  range.bytes_written_ += sizeof(key) + value.size();
  disk_.database_->Note(writes_->Put(EncodedKey(range.prefix_, key).slice(), value));
}

void Disk::Batch::Delete(Range& range, const DiskKey& key) {
  if (range.bytes_written_ == 0) return;
  if (!writes_) writes_ = std::make_unique<rocksdb::WriteBatch>();
  disk_.database_->Note(writes_->Delete(EncodedKey(range.prefix_, key).slice()));
}

void Disk::Batch::Commit() {
  if (!writes_) return;
  rocksdb::WriteOptions options = WithoutLog();
  options.memtable_insert_hint_per_batch = true;
  disk_.database_->Note(disk_.database_->db->Write(options, writes_.get()));
  writes_.reset();
}

absl::StatusOr<std::shared_ptr<Disk>> Disk::Open(const std::filesystem::path& parent,
                                                 std::shared_ptr<const MemoryBudget> budget) {
  const std::string place =
      absl::StrCat("--server-disk ", Quoted(parent.string()), " cannot be used");
  absl::StatusOr<std::unique_ptr<ScratchFolder>> folder = ScratchFolder::Make(parent);
  if (!folder.ok()) return Within(place, folder.status());
  auto database = std::make_unique<Database>();
  database->parent = parent;
  database->folder = *std::move(folder);
  rocksdb::DB* db = nullptr;
  const rocksdb::Status opened =
      rocksdb::DB::Open(DatabaseOptions(budget->allowed()), database->folder->path(), &db);
  if (!opened.ok()) return Invalid(place, ": ", opened.ToString());
  database->db.reset(db);
  const uint64_t part = budget->allowed() / 100 * kRowCachePart;
  const uint64_t cache_bytes = part - std::min(kFixedBytes, part / 3 * 2);
  return std::shared_ptr<Disk>(new Disk(std::move(database), cache_bytes, std::move(budget)));
}

Disk::Disk(std::unique_ptr<Database> database, uint64_t cache_bytes,
           std::shared_ptr<const MemoryBudget> budget)
    : database_(std::move(database)), pool_(cache_bytes, std::move(budget)) {}

Disk::~Disk() { database_->db->DisableManualCompaction(); }

void Disk::Discard() {
  database_->discarded = true;
  rocksdb::CancelAllBackgroundWork(database_->db.get(), /*wait=*/false);
  database_->folder->Remove();
}

absl::Status Disk::failure() const {
  if (!database_->failed) return absl::OkStatus();
  const std::lock_guard lock(database_->mutex);
  return database_->failure;
}

Disk::Snapshot Disk::TakeSnapshot() {
  return {database_->db->GetSnapshot(),
          [disk = shared_from_this()](const rocksdb::Snapshot* taken) {
            disk->database_->db->ReleaseSnapshot(taken);
          }};
}

void Disk::Get(const Range& range, const Snapshot& snapshot, std::span<const int64_t> ids,
               absl::FunctionRef<void(size_t, std::string_view)> found) {
  std::vector<EncodedKey> keys;
  std::vector<rocksdb::Slice> slices;
  keys.reserve(ids.size());
  slices.reserve(ids.size());
  for (const int64_t id : ids)
    slices.push_back(keys.emplace_back(range.prefix_, KeyOfId(id)).slice());
  std::vector<rocksdb::PinnableSlice> values(ids.size());
  std::vector<rocksdb::Status> statuses(ids.size());
  rocksdb::ReadOptions options;
  options.snapshot = snapshot.get();
  // A range is dropped only once nothing reads it.
  options.ignore_range_deletions = true;
  database_->db->MultiGet(options, database_->db->DefaultColumnFamily(), ids.size(), slices.data(),
                          values.data(), statuses.data(), /*sorted_input=*/true);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (statuses[i].ok()) found(i, values[i].ToStringView());
    if (!statuses[i].IsNotFound()) database_->Note(statuses[i]);
  }
}

// An iterator keeps write buffers and files alive, so none lasts longer than a call.
void Disk::Walk(const Range& range, const Snapshot& snapshot, std::optional<DiskKey> after,
                absl::FunctionRef<bool(const DiskKey&, std::string_view)> visit) {
  const EncodedKey start(range.prefix_, after.value_or(DiskKey()));
  const EncodedKey end(range.prefix_ + 1, {});
  const rocksdb::Slice bound = end.slice();
  rocksdb::ReadOptions options;
  options.snapshot = snapshot.get();
  options.ignore_range_deletions = true;
  options.iterate_upper_bound = &bound;
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> it(database_->db->NewIterator(options));
  it->Seek(start.slice());
  if (after && it->Valid() && it->key() == start.slice()) it->Next();
  while (it->Valid() && visit(EncodedKey::Decode(it->key()), it->value().ToStringView()))
    it->Next();
  database_->Note(it->status());
}

void Disk::StartReading(std::function<void()> task) { database_->readers.Add(std::move(task)); }

void Disk::Purge(const Range& range, const DiskKey& first, const DiskKey& last) {
  if (range.bytes_written_ == 0) return;
  const std::lock_guard lock(database_->mutex);
  const auto [purge, is_new] = database_->purges.try_emplace(range.prefix_, first, last);
  purge->second = {std::min(first, purge->second.first), std::max(last, purge->second.second)};
  if (!is_new) return;
  database_->purger.Add(
      [database = database_.get(), prefix = range.prefix_] { database->Purge(prefix); });
}

}  // namespace kvtrain

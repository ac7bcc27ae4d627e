#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kvstore/kvstore.h"
#include "worker/data/follow/prefix.h"

namespace kvtrain {

// How much of each file a followed run has learned. It is a table in the store, so a checkpoint has
// it as of the same step as the model, and an incremental one has only the entries that changed.
// One worker at a time uses it.
class ReadLedger {
 public:
  static constexpr const char* kTableName = "follow/files";

  // Its hashes are ShortHash.
  struct Entry {
    // ArrivedFile::name, or 0 once another file has taken that name.
    uint64_t name = 0;
    // The stamp of the version that has been learned to its end, or 0.
    uint64_t stamp = 0;
    Prefix learned;
  };
  // By ArrivedFile::id.
  using Entries = absl::flat_hash_map<uint64_t, Entry>;

  static absl::StatusOr<Table> Declare(KVStore& store);
  static absl::StatusOr<ReadLedger> Load(Table table);

  const Entries& entries() const { return entries_; }
  // The entry of that file, or else of the last file that had its name.
  std::optional<Entry> Find(uint64_t id, uint64_t name) const;

  absl::Status Put(uint64_t id, const Entry& entry);
  absl::Status Erase(std::span<const uint64_t> ids);

 private:
  explicit ReadLedger(Table table) : table_(std::move(table)) {}

  void ForgetName(uint64_t id);

  Table table_;
  Entries entries_;
  absl::flat_hash_map<uint64_t, uint64_t> ids_by_name_;
};

}  // namespace kvtrain

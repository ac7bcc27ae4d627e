#include "worker/data/follow/read_ledger.h"

#include <vector>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr size_t kLedgerWidth = 10;
constexpr int kBitsPerFloat = 24;

void AppendLedgerRow(const ReadLedger::Entry& entry, std::vector<float>& rows) {
  const Prefix& learned = entry.learned;
  for (const uint64_t number :
       {entry.name, entry.stamp, learned.examples, learned.digest, learned.digest_before_last}) {
    rows.push_back(static_cast<float>(number >> kBitsPerFloat));
    rows.push_back(static_cast<float>(number % (1 << kBitsPerFloat)));
  }
}

ReadLedger::Entry ParseLedgerRow(const float* row) {
  const auto number = [row](size_t i) {
    return static_cast<uint64_t>(row[2 * i]) << kBitsPerFloat |
           static_cast<uint64_t>(row[2 * i + 1]);
  };
  return {number(0), number(1), {number(2), number(3), number(4)}};
}

}  // namespace

absl::StatusOr<Table> ReadLedger::Declare(KVStore& store) {
  return store.table(kTableName, {.dim = kLedgerWidth, .init = TableOptions::Init::kZeros});
}

absl::StatusOr<ReadLedger> ReadLedger::Load(Table table) {
  KVTRAIN_ASSIGN(const TableContents contents, table.contents());
  ReadLedger ledger(std::move(table));
  for (size_t i = 0; i < contents.ids.size(); ++i) {
    const Entry entry = ParseLedgerRow(&contents.rows[i * kLedgerWidth]);
    ledger.entries_[contents.ids[i]] = entry;
    if (entry.name != 0) ledger.ids_by_name_[entry.name] = contents.ids[i];
  }
  return ledger;
}

std::optional<ReadLedger::Entry> ReadLedger::Find(uint64_t id, uint64_t name) const {
  if (const auto own = entries_.find(id); own != entries_.end()) return own->second;
  const auto named = ids_by_name_.find(name);
  if (named == ids_by_name_.end()) return std::nullopt;
  return entries_.at(named->second);
}

absl::Status ReadLedger::Put(uint64_t id, const Entry& entry) {
  ForgetName(id);
  entries_[id] = entry;
  std::vector<uint64_t> changed = {id};
  if (const auto [named, is_new] = ids_by_name_.try_emplace(entry.name, id); !is_new) {
    changed.push_back(std::exchange(named->second, id));
    entries_[changed.back()].name = 0;
  }
  std::vector<float> rows;
  for (const uint64_t each : changed) AppendLedgerRow(entries_[each], rows);
  return table_.assign(changed, rows);
}

absl::Status ReadLedger::Erase(std::span<const uint64_t> ids) {
  if (ids.empty()) return absl::OkStatus();
  for (const uint64_t id : ids) {
    ForgetName(id);
    entries_.erase(id);
  }
  return table_.erase(ids);
}

void ReadLedger::ForgetName(uint64_t id) {
  const auto entry = entries_.find(id);
  if (entry == entries_.end()) return;
  const auto named = ids_by_name_.find(entry->second.name);
  if (named != ids_by_name_.end() && named->second == id) ids_by_name_.erase(named);
}

}  // namespace kvtrain

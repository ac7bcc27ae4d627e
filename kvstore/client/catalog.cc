#include "kvstore/client/catalog.h"

#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/client/collection_client.h"
#include "kvstore/client/dense_operation.h"
#include "kvstore/client/row_operation.h"
#include "kvstore/client/state_operations.h"
#include "kvstore/transport/network.h"

namespace kvtrain {
namespace {

using proto::KeySpec;
using proto::Request;

std::shared_ptr<Operation> Claim(Key& key) {
  auto operation = std::make_shared<Operation>();
  operation->Reset(Request::DECLARE, &key);
  operation->parts.push_back({key.layout.PartitionOfChunk(0)});
  return operation;
}

void DropResidual(Key& key) {
  key.ForgetResidual();
  key.residual_dropped = true;
}

void UpdateSetting(std::optional<OptimizerSetting>& setting, const optim::Optimizer& optimizer) {
  if (setting && SameOptimizer(setting->optimizer, optimizer)) return;
  setting = {optimizer, setting ? setting->revision + 1 : 1};
}

}  // namespace

Catalog::Catalog(KeySpec::Mode mode, Options options, const Assignment& assignment)
    : mode_(mode),
      options_(std::move(options)),
      rank_(assignment.rank),
      alone_(assignment.workers() == 1),
      partitions_(assignment.partitions()) {}

KeySpec Catalog::CommonSpec(std::string_view name, bool reduction) const {
  KeySpec spec;
  const auto found = entries_.find(name);
  spec.set_reduction(reduction ||
                     (found != entries_.end() && found->second.key.layout.spec().reduction()));
  if (spec.reduction()) return spec;
  spec.set_mode(mode_);
  if (mode_ == KeySpec::SSP) spec.set_staleness(options_.staleness);
  return spec;
}

Catalog::Prepared Catalog::ClaimKey(std::string_view name, ConstTensor value,
                                    const InitOptions& options) {
  KeySpec spec = CommonSpec(name, options.reduction);
  spec.set_layout(options.row_sparse ? KeySpec::ROW_SPARSE : KeySpec::DENSE);
  spec.set_dtype(static_cast<proto::Encoding>(value.dtype));
  spec.mutable_shape()->Add(options.shape.begin(), options.shape.end());
  if (options.shape.empty()) spec.add_shape(value.size);
  spec.set_chunk_values(DivideRoundingUp(options_.chunk_bytes, kBlockValues * SizeOf(value.dtype)) *
                        kBlockValues);
  KVTRAIN_ASSIGN(Entry* const entry, Add(name, spec));
  Key& key = entry->key;
  KVTRAIN_TRY(CheckTensor(key.layout, "the value", value, key.layout.values()));
  return Claim(key);
}

Catalog::Prepared Catalog::ClaimTable(std::string_view name, const TableOptions& options) {
  if (options.optimizer) KVTRAIN_TRY(CheckOptimizer(*options.optimizer));
  KeySpec spec = CommonSpec(name, options.reduction);
  spec.set_layout(KeySpec::TABLE);
  spec.add_shape(options.dim);
  spec.set_row_init(static_cast<KeySpec::RowInit>(options.init));
  spec.set_init_scale(options.init_scale);
  spec.set_seed(options_.seed);
  spec.set_row_dtype(static_cast<proto::Encoding>(options.dtype));
  if (options.min_count == 0 || options.ttl_steps == 0 || options.max_rows == 0) {
    return Invalid("table ", Quoted(name), ": min_count, ttl_steps and max_rows must be above 0");
  }
  spec.set_min_count(options.min_count == 1 ? 0 : options.min_count);
  spec.set_ttl_steps(options.ttl_steps.value_or(0));
  spec.set_max_rows(options.max_rows.value_or(0));
  KVTRAIN_ASSIGN(Entry* const entry, Add(name, spec));
  Key& key = entry->key;
  const bool compressed = options.compression.type != Compression::Type::kNone;
  if (entry->declared) {
    const std::optional<optim::Optimizer>& first = entry->declared_optimizer;
    if (options.optimizer && !(first && SameOptimizer(*first, *options.optimizer))) {
      return Invalid(key.layout.Label(), " was declared with another optimizer; ",
                     "to change it, use set_optimizer");
    }
    if (compressed && options.compression != entry->declared_compression) {
      return Invalid(key.layout.Label(), " was declared with another compression; ",
                     "to change it, use set_gradient_compression");
    }
    return Claim(key);
  }
  entry->declared_optimizer = options.optimizer;
  entry->declared_compression = options.compression;
  entry->shares_compression = false;
  key.chosen_compression = compressed ? std::optional(options.compression) : std::nullopt;
  if (options.optimizer) {
    entry->shares_optimizer = false;
    UpdateSetting(key.setting, *options.optimizer);
  }
  return Claim(key);
}

Catalog::Prepared Catalog::ClaimTag(std::string_view tag) {
  KeySpec spec;
  spec.set_gather(true);
  spec.set_reduction(true);
  spec.add_shape(0);
  spec.set_chunk_values(kBlockValues);
  KVTRAIN_ASSIGN(Entry* const entry, Add(KeyLayout::NameOfTag(tag), spec));
  return Claim(entry->key);
}

absl::StatusOr<Catalog::Entry*> Catalog::Add(std::string_view name, const KeySpec& spec) {
  KVTRAIN_ASSIGN(KeyLayout layout, KeyLayout::Create(std::string(name), spec, partitions_));
  Arena* const arena = options_.network ? options_.network->data.arena() : nullptr;
  Entry added{{next_key_id_++, layout, arena}};
  if (!alone_) added.key.job_compression = std::make_unique<JobCompression>();
  if (spec.reduction()) {
    added.shares_optimizer = added.shares_compression = false;
  } else {
    added.key.setting = setting_;
    added.key.chosen_compression = compression_;
  }
  Entry& entry = entries_.try_emplace(std::string(name), std::move(added)).first->second;
  KVTRAIN_TRY(entry.key.layout.CheckSameSpec(spec));
  return &entry;
}

// These operations are not pooled, or a key's whole first value would stay in memory.
Catalog::Prepared Catalog::Init(std::string_view name, ConstTensor value, bool replace) {
  KVTRAIN_ASSIGN(Entry* const entry, Find(name));
  Key& key = entry->key;
  const bool brings_values = rank_ == 0 && !key.layout.is_table() && (replace || !entry->declared);
  const Request::Action with_values = replace ? Request::REPLACE : Request::INIT;
  const Request::Action action = brings_values ? with_values : Request::DECLARE;
  if (replace) DropResidual(key);
  std::shared_ptr<Operation> operation;
  if (key.layout.is_dense()) {
    auto dense = std::make_shared<DenseOperation>();
    dense->Start(action, key);
    if (brings_values) dense->AddFirstValues(value);
    operation = std::move(dense);
  } else {
    auto rows = std::make_shared<RowOperation>();
    rows->Start(action, key);
    if (brings_values) KVTRAIN_TRY(rows->AddFirstValues(value));
    operation = std::move(rows);
  }
  KVTRAIN_TRY(CheckDevice(value.device));
  entry->declared = true;
  return operation;
}

void Catalog::Forget(std::string_view name) {
  const auto found = entries_.find(name);
  if (found != entries_.end() && !found->second.declared) entries_.erase(found);
}

std::vector<Key*> Catalog::DeclaredKeys() {
  std::vector<Key*> keys;
  for (auto& [name, entry] : entries_) {
    if (entry.declared && !entry.key.layout.is_collection()) keys.push_back(&entry.key);
  }
  return keys;
}

absl::StatusOr<Catalog::Entry*> Catalog::Find(std::string_view name) {
  if (const auto found = entries_.find(name); found != entries_.end()) return &found->second;
  return absl::NotFoundError(absl::StrCat("unknown key ", Quoted(name), "; init it first"));
}

absl::StatusOr<Key*> Catalog::FindKey(std::string_view name) {
  KVTRAIN_ASSIGN(Entry* const entry, Find(name));
  return &entry->key;
}

absl::StatusOr<std::vector<Catalog::Entry*>> Catalog::Select(const Keys& names,
                                                             bool Entry::*shares) {
  std::vector<Entry*> selected;
  for (const std::string& name : names) {
    KVTRAIN_ASSIGN(selected.emplace_back(), Find(name));
  }
  if (!names.empty()) return selected;
  for (auto& [name, entry] : entries_) {
    if (entry.*shares) selected.push_back(&entry);
  }
  return selected;
}

absl::Status Catalog::SetOptimizer(const optim::Optimizer& optimizer, const Keys& names) {
  KVTRAIN_TRY(CheckOptimizer(optimizer));
  KVTRAIN_ASSIGN(const std::vector<Entry*> selected, Select(names, &Entry::shares_optimizer));
  for (Entry* entry : selected) UpdateSetting(entry->key.setting, optimizer);
  if (names.empty()) UpdateSetting(setting_, optimizer);
  return absl::OkStatus();
}

// Called at every step, so it collects no list of entries.
absl::Status Catalog::SetLearningRate(double lr, const Keys& names) {
  if (optim::FindInvalidSetting(optim::SGD{.lr = lr})) {
    return Invalid("a learning rate must be finite and at least 0, not ", lr);
  }
  for (const std::string& name : names) {
    KVTRAIN_ASSIGN(const Entry* entry, Find(name));
    if (!entry->key.setting) return Invalid(entry->key.layout.Label(), " has no optimizer");
  }
  bool any = false;
  const auto set = [&](std::optional<OptimizerSetting>& setting) {
    if (!setting) return;
    any = true;
    if (std::exchange(optim::LearningRate(setting->optimizer), lr) != lr) ++setting->revision;
  };
  for (const std::string& name : names) set(entries_.find(name)->second.key.setting);
  if (!names.empty()) return absl::OkStatus();
  set(setting_);
  for (auto& [name, entry] : entries_) {
    if (entry.shares_optimizer) set(entry.key.setting);
  }
  return any ? absl::OkStatus() : Invalid("there is no learning rate to set: set an optimizer");
}

absl::Status Catalog::SetCompression(const Compression& compression, const Keys& names) {
  if (compression.type == Compression::Type::kTwoBit) {
    KVTRAIN_TRY(CheckThresholds(compression.pos_threshold, compression.neg_threshold));
  }
  KVTRAIN_ASSIGN(const std::vector<Entry*> selected, Select(names, &Entry::shares_compression));
  for (Entry* entry : selected) entry->key.chosen_compression = compression;
  if (names.empty()) compression_ = compression;
  return absl::OkStatus();
}

std::vector<std::shared_ptr<Operation>> Catalog::Announce(bool only_first) {
  std::vector<std::shared_ptr<Operation>> announcements;
  if (alone_ || (only_first && mode_ == KeySpec::SYNC)) return announcements;
  for (auto& [name, entry] : entries_) {
    Key& key = entry.key;
    // Tables that disagree are refused at the collection's next call.
    if (entry.collection) entry.collection->FollowTables().IgnoreError();
    if (!key.setting || key.sent_revision == key.setting->revision) continue;
    if (only_first && key.sent_revision != 0) continue;
    key.sent_revision = key.setting->revision;
    announcements.push_back(std::make_shared<Announcement>(key));
  }
  return announcements;
}

absl::Status Catalog::DropResiduals(const Keys& names) {
  KVTRAIN_ASSIGN(const std::vector<Entry*> selected, Select(names, &Entry::declared));
  for (Entry* entry : selected) DropResidual(entry->key);
  return absl::OkStatus();
}

std::shared_ptr<Operation> Catalog::Control(Request::Action action) const {
  auto operation = std::make_shared<Operation>();
  operation->Reset(action, nullptr);
  operation->AddPartForEachPartition(partitions_);
  return operation;
}

}  // namespace kvtrain

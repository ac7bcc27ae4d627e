#include "kvstore/client/catalog.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/client/dense_operation.h"
#include "kvstore/client/row_operation.h"
#include "kvstore/client/state_operations.h"
#include "kvstore/transport/network.h"

namespace kvtrain {
namespace {

using proto::KeySpec;
using proto::Request;

// More than a key can have open, unless its caller hoards futures.
constexpr size_t kMaxPooled = 16;

template <typename Kind>
std::shared_ptr<Kind> StartFromPool(std::vector<std::shared_ptr<Operation>>& pool, Key& key) {
  const auto idle = std::find_if(pool.begin(), pool.end(), IsLastOwner<Operation>);
  auto operation =
      idle == pool.end() ? std::make_shared<Kind>() : std::static_pointer_cast<Kind>(*idle);
  if (idle == pool.end() && pool.size() < kMaxPooled) pool.push_back(operation);
  operation->Start(Request::EXCHANGE, key);
  return operation;
}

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

void Revise(std::optional<OptimizerSetting>& setting, const optim::Optimizer& optimizer) {
  if (setting && SameOptimizer(setting->optimizer, optimizer)) return;
  setting = {optimizer, setting ? setting->revision + 1 : 1};
}

// Turns a push into the first half of one.
void HoldBack(Operation& push) {
  Key& key = *push.key;
  key.staged = push.push->codec;
  key.residual_dropped = push.push->drops_residual;
  push.action = Request::STAGE;
  push.push.reset();
}

PushSpec DescribeStaged(const Key& key, const PushOptions& options, double scale) {
  PushSpec push = key.DescribePush(key.staged.has_value(), options.weight,
                                   key.staged.value_or(key.layout.working()));
  push.staged = key.staged.has_value();
  push.scale = scale;
  return push;
}

void PlaceLoadedResidual(Key& key, Device& device) {
  if (key.loaded_residual.empty()) return;
  const std::vector<float> values = std::exchange(key.loaded_residual, {});
  key.residual = DeviceArray<float>(device, values.size());
  key.residual.Upload(values.data(), values.size());
}

// A whole row-sparse key travels as all of its rows.
absl::StatusOr<std::vector<uint64_t>> AllRows(const KeyLayout& layout, const char* what,
                                              ConstTensor tensor) {
  if (layout.is_table()) return Invalid(layout.Label(), " is pushed and pulled by ids");
  KVTRAIN_TRY(CheckTensor(layout, what, tensor, layout.values()));
  std::vector<uint64_t> ids(layout.spec().shape(0));
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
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
    Revise(key.setting, *options.optimizer);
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
    if (entry.declared) keys.push_back(&entry.key);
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

// In a larger job another worker may have set the optimizer, so the servers decide.
absl::Status Catalog::CheckHasOptimizer(const Key& key) const {
  if (!alone_ || key.setting || key.layout.is_sync()) return absl::OkStatus();
  return Invalid(key.layout.Label(), " needs an optimizer, because its pushes are applied singly");
}

void Catalog::NotePush(Key& key, const PushSpec& push) {
  key.sent_revision = push.optimizer_revision;
  has_trained_ |= push.has_gradient && push.optimizer;
}

absl::StatusOr<Catalog::Entry*> Catalog::FindRows(std::string_view name) {
  KVTRAIN_ASSIGN(Entry* const entry, Find(name));
  if (!entry->key.layout.is_dense()) return entry;
  return Invalid(entry->key.layout.Label(), " has no rows; init it with row_sparse");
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
  for (Entry* entry : selected) Revise(entry->key.setting, optimizer);
  if (names.empty()) Revise(setting_, optimizer);
  return absl::OkStatus();
}

// Called at every step, so it collects no list of entries.
absl::Status Catalog::SetLearningRate(double lr, const Keys& names) {
  if (optim::FindMistake(optim::SGD{.lr = lr})) {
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

Catalog::Prepared Catalog::Push(std::string_view name, const std::optional<ConstTensor>& gradient,
                                const PushOptions& options, const std::optional<Tensor>& out) {
  KVTRAIN_ASSIGN(Entry* const entry, Find(name));
  Key& key = entry->key;
  KVTRAIN_TRY(CheckHasOptimizer(key));
  if (out) KVTRAIN_TRY(CheckTensor(key.layout, "the output", AsConst(*out), key.layout.values()));
  if (!key.layout.is_dense()) {
    if (!gradient) return PushRows(name, std::nullopt, options);
    KVTRAIN_ASSIGN(const std::vector<uint64_t> ids, AllRows(key.layout, "the gradient", *gradient));
    return PushRows(name, RowSparse{ids, *gradient}, options);
  }
  if (gradient)
    KVTRAIN_TRY(CheckTensor(key.layout, "the gradient", *gradient, key.layout.values()));

  auto operation = StartFromPool<DenseOperation>(entry->pushes, key);
  operation->priority = options.priority;
  if (out) operation->AddPull(*out, /*exact=*/false);
  // What is left of a gradient that is discarded must not reach later rounds.
  if (std::exchange(key.staged, std::nullopt)) key.ForgetResidual();
  if (gradient) PlaceLoadedResidual(key, DeviceOrHost(gradient->device));
  KVTRAIN_ASSIGN(const EncodeCounts counts, operation->AddPush(gradient, options.weight));
  operation->push->drops_residual = std::exchange(key.residual_dropped, false);
  NotePush(key, *operation->push);
  if (!gradient) return operation;
  nonfinite_blocks_ += counts.marked_blocks;
  if (const auto warning = key.watch.Observe(key.layout, operation->push->codec, counts)) {
    options_.on_warning(*warning);
  }
  return operation;
}

Catalog::Prepared Catalog::Stage(std::string_view name, ConstTensor gradient, int priority) {
  KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation,
                 Push(name, gradient, {.priority = priority}));
  HoldBack(*operation);
  return operation;
}

Catalog::Prepared Catalog::Stage(std::string_view name, const RowSparse& gradient, int priority) {
  KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation,
                 PushRows(name, gradient, {.priority = priority}));
  HoldBack(*operation);
  return operation;
}

Catalog::Prepared Catalog::PushStaged(std::string_view name, const PushOptions& options,
                                      double scale, const std::optional<Tensor>& out) {
  KVTRAIN_ASSIGN(Entry* const entry, Find(name));
  Key& key = entry->key;
  if (!key.staged) return Invalid(key.layout.Label(), " has no staged gradient");
  PushSpec push = DescribeStaged(key, options, scale);
  push.drops_residual = key.residual_dropped;
  KVTRAIN_TRY(CheckPush(key.layout, push));
  if (out) {
    if (!key.layout.is_dense()) return Invalid(key.layout.Label(), ": use push_staged for rows");
    KVTRAIN_TRY(CheckTensor(key.layout, "the output", AsConst(*out), key.layout.values()));
  }
  key.staged.reset();
  KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation, Push(name, std::nullopt, options, out));
  operation->push = push;
  return operation;
}

Catalog::Prepared Catalog::MeasureStaged(std::string_view name, const PushOptions& options,
                                         double scale, double& squared_norm) {
  KVTRAIN_ASSIGN(Key* const key, FindKey(name));
  PushSpec push = DescribeStaged(*key, options, scale);
  push.measures = true;
  push.shares_codec = false;
  KVTRAIN_TRY(CheckPush(key->layout, push));
  auto operation = std::make_shared<Measurement>(*key, push, squared_norm);
  operation->priority = options.priority;
  return operation;
}

Catalog::Prepared Catalog::Pull(std::string_view name, Tensor out, const PullOptions& options) {
  KVTRAIN_ASSIGN(Entry* const entry, Find(name));
  const KeyLayout& layout = entry->key.layout;
  if (!layout.is_dense()) {
    KVTRAIN_ASSIGN(const std::vector<uint64_t> ids, AllRows(layout, "the output", AsConst(out)));
    return PullRows(name, ids, out, options, /*create=*/true);
  }
  KVTRAIN_TRY(CheckTensor(layout, "the output", AsConst(out), layout.values()));
  auto operation = StartFromPool<DenseOperation>(entry->pulls, entry->key);
  operation->priority = options.priority;
  operation->AddPull(out, options.exact);
  return operation;
}

Catalog::Prepared Catalog::PushRows(std::string_view name, const std::optional<RowSparse>& gradient,
                                    const PushOptions& options) {
  KVTRAIN_ASSIGN(Entry* const entry, FindRows(name));
  KVTRAIN_TRY(CheckHasOptimizer(entry->key));
  const KeyLayout& layout = entry->key.layout;
  if (gradient) {
    KVTRAIN_TRY(CheckTensor(layout, "the gradient", gradient->rows,
                            gradient->ids.size() * layout.row_width()));
  }
  auto operation = StartFromPool<RowOperation>(entry->pushes, entry->key);
  operation->priority = options.priority;
  const Random rounding = Random(options_.seed).Fork(rank_).Fork(entry->key.row_pushes);
  KVTRAIN_ASSIGN(const uint64_t marked, operation->AddPush(gradient, options.weight, rounding));
  ++entry->key.row_pushes;
  entry->key.staged.reset();
  NotePush(entry->key, *operation->push);
  nonfinite_blocks_ += marked;
  return operation;
}

Catalog::Prepared Catalog::PullRows(std::string_view name, std::span<const uint64_t> ids,
                                    Tensor out, const PullOptions& options, bool create) {
  KVTRAIN_ASSIGN(Entry* const entry, FindRows(name));
  const KeyLayout& layout = entry->key.layout;
  KVTRAIN_TRY(CheckTensor(layout, "the output", AsConst(out), ids.size() * layout.row_width()));
  auto operation = StartFromPool<RowOperation>(entry->pulls, entry->key);
  operation->priority = options.priority;
  KVTRAIN_TRY(operation->AddPull(ids, out, create, options.exact));
  return operation;
}

Catalog::Prepared Catalog::Survey(std::string_view name, proto::Pull::Subject subject) {
  KVTRAIN_ASSIGN(Entry* const entry, FindRows(name));
  auto operation = StartFromPool<RowOperation>(entry->pulls, entry->key);
  operation->AddSurvey(subject);
  return operation;
}

std::shared_ptr<Operation> Catalog::Control(Request::Action action) const {
  auto operation = std::make_shared<Operation>();
  operation->Reset(action, nullptr);
  operation->AddPartForEachPartition(partitions_);
  return operation;
}

}  // namespace kvtrain

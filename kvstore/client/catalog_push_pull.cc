// How the Catalog checks pushes and pulls, and encodes them as operations.
#include <algorithm>
#include <numeric>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/client/catalog.h"
#include "kvstore/client/dense_operation.h"
#include "kvstore/client/row_operation.h"
#include "kvstore/client/state_operations.h"

namespace kvtrain {
namespace {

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

// Turns a push into a STAGE, which sends the gradient ahead of its push.
void TurnIntoStage(Operation& push) {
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
  if (out) operation->AddPull(*out, /*exact=*/false, options.checksum);
  operation->frees_payload = options.frees_buffer && key.arena != nullptr;
  // A staged gradient is being discarded, so its residual must not reach later rounds.
  if (std::exchange(key.staged, std::nullopt)) key.ForgetResidual();
  if (gradient) PlaceLoadedResidual(key, DeviceOrHost(gradient->device));
  KVTRAIN_ASSIGN(const EncodeCounts counts, operation->AddPush(gradient, options.weight));
  operation->push->drops_residual = std::exchange(key.residual_dropped, false);
  NotePush(key, *operation->push);
  if (gradient && !operation->encode) NoteEncoded(key, operation->push->codec, counts);
  return operation;
}

void Catalog::NoteEncoded(Key& key, const Codec& codec, const EncodeCounts& counts) {
  nonfinite_blocks_ += counts.marked_blocks;
  if (const auto warning = key.watch.Observe(key.layout, codec, counts)) {
    options_.on_warning(*warning);
  }
}

Catalog::Prepared Catalog::Stage(std::string_view name, ConstTensor gradient, int priority) {
  KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation,
                 Push(name, gradient, {.priority = priority}));
  TurnIntoStage(*operation);
  return operation;
}

Catalog::Prepared Catalog::Stage(std::string_view name, const RowSparse& gradient, int priority) {
  KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation,
                 PushRows(name, gradient, {.priority = priority}));
  TurnIntoStage(*operation);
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

Catalog::Prepared Catalog::PullAllRows(std::string_view name, proto::Pull::Subject subject) {
  KVTRAIN_ASSIGN(Entry* const entry, FindRows(name));
  auto operation = StartFromPool<RowOperation>(entry->pulls, entry->key);
  operation->AddPullOfAll(subject);
  return operation;
}

}  // namespace kvtrain

#include "worker/models/local_steps.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "kernels/cpu/update.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/client/tensor_access.h"
#include "kvstore/job/compression_names.h"

namespace kvtrain {
namespace {

// A reply has this share of a period to arrive.
constexpr uint64_t kDelaysInPeriod = 16;
// The first changes of a run are far larger than later ones, and momentum would repeat them.
constexpr uint64_t kWarmupPeriods = 10;

// The memory that a checkpoint holds of a key. `Key` is const for a save.
template <typename Key>
auto SavedSpans(Key& key) {
  const auto bytes = [](auto values) {
    if constexpr (std::is_const_v<Key>) {
      return std::as_bytes(values);
    } else {
      return std::as_writable_bytes(values);
    }
  };
  return std::vector{bytes(std::span(&key.counters, 1)), bytes(std::span(key.row)),
                     bytes(std::span(key.anchor)), bytes(std::span(key.reply))};
}

}  // namespace

LocalSteps::LocalSteps(KVStore& store, const LocalStepOptions& options,
                       const optim::Optimizer& inner, const Compression& compression)
    : store_(store), options_(options), inner_(inner), compression_(compression) {}

absl::StatusOr<size_t> LocalSteps::Add(const Parameter& parameter) {
  const size_t count = parameter.values.size();
  Key& key = keys_.emplace_back();
  key.name = parameter.name;
  key.row.resize(count + cpu::StateValues(inner_, {count}));
  key.anchor.resize(count);
  key.reply.resize(count);
  gradient_.resize(std::max(gradient_.size(), count));
  momentum_.reset();
  KVTRAIN_TRY(SetOuterOptimizer());
  return keys_.size() - 1;
}

absl::Status LocalSteps::BeginStep(uint64_t step, double lr) {
  step_ = step + 1;
  optim::LearningRate(inner_) = lr;
  return SetOuterOptimizer();
}

absl::Status LocalSteps::SetOuterOptimizer() {
  const uint64_t periods =
      std::clamp<uint64_t>(DivideRoundingUp(step_, options_.period), 1, kWarmupPeriods);
  const double momentum = options_.outer_momentum * static_cast<double>(periods) / kWarmupPeriods;
  if (std::exchange(momentum_, momentum) == momentum) return absl::OkStatus();
  const optim::SGD outer{.lr = options_.outer_lr, .momentum = momentum, .nesterov = momentum > 0};
  for (const Key& key : keys_) KVTRAIN_TRY(store_.set_optimizer(outer, {key.name}));
  return absl::OkStatus();
}

absl::Status LocalSteps::Step(size_t index, Device& device, const float* gradient, double weight) {
  Key& key = keys_[index];
  const size_t count = key.anchor.size();
  if (&device != &HostDevice()) {
    device.Download(gradient, count * sizeof(float), gradient_.data());
    KVTRAIN_TRY(CheckDevice(&device));
    gradient = gradient_.data();
  }
  auto* const row = reinterpret_cast<std::byte*>(key.row.data());
  cpu::Update(inner_, ++key.counters.inner_steps, {count}, gradient, {&row, 1});
  key.counters.weight += weight;

  const uint64_t period = options_.period;
  const bool has_turn = step_ % period == (index + 1) * period / keys_.size() % period;
  if (has_turn || key.counters.due <= step_) KVTRAIN_TRY(Merge(key));
  if (has_turn) Push(key, step_ + std::max<uint64_t>(1, period / kDelaysInPeriod));
  return key.arrival.refusal();
}

void LocalSteps::Push(Key& key, uint64_t due) {
  std::optional<ConstTensor> change;
  const double weight = std::exchange(key.counters.weight, 0);
  if (weight > 0) {
    for (size_t i = 0; i < key.anchor.size(); ++i)
      key.reply[i] = std::exchange(key.anchor[i], key.row[i]) - key.row[i];
    change = ConstTensor(key.reply);
  }
  key.arrival = store_.pushpull_async(key.name, change, key.reply, {.weight = weight});
  key.counters.due = due;
}

// The worker moves to the servers' values, plus all of its own change that they lack: what
// compression has left out, and what came after the push. Without the first, it would learn again
// what error feedback is still to deliver, and so overshoot.
absl::Status LocalSteps::Merge(Key& key) {
  if (std::exchange(key.counters.due, kNotDue) == kNotDue) return absl::OkStatus();
  KVTRAIN_TRY(key.arrival.wait());
  KVTRAIN_ASSIGN(const Residuals unsent, store_.residuals(key.name));
  for (size_t i = 0; i < key.anchor.size(); ++i) {
    const float target = key.reply[i] - (unsent.worker.empty() ? 0 : unsent.worker[i]);
    key.row[i] += target - std::exchange(key.anchor[i], target);
  }
  return absl::OkStatus();
}

absl::Status LocalSteps::Receive() {
  for (Key& key : keys_) KVTRAIN_TRY(key.arrival.wait());
  return absl::OkStatus();
}

absl::Status LocalSteps::Flush() {
  for (Key& key : keys_) KVTRAIN_TRY(Merge(key));
  // The servers' values are about to be validated, so they must lack little.
  if (compression_.type == Compression::Type::kTopK)
    KVTRAIN_TRY(store_.set_gradient_compression({Compression::Type::kTwoBitAuto}));
  for (Key& key : keys_) Push(key, step_);
  for (Key& key : keys_) KVTRAIN_TRY(Merge(key));
  return store_.set_gradient_compression(compression_);
}

absl::Status LocalSteps::Restart() {
  KVTRAIN_TRY(Receive());
  for (Key& key : keys_) {
    KVTRAIN_TRY(store_.pull(key.name, key.anchor));
    key.counters = {};
    std::fill(std::ranges::copy(key.anchor, key.row.begin()).out, key.row.end(), 0.0F);
  }
  return absl::OkStatus();
}

std::string LocalSteps::Save() const {
  std::string saved(sizeof(step_), 0);
  StoreAt(saved.data(), 0, step_);
  for (const Key& key : keys_) {
    for (const std::span<const std::byte> bytes : SavedSpans(key))
      saved.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  return saved;
}

absl::Status LocalSteps::Restore(std::string_view saved) {
  absl::Status misfit = Invalid("its local steps do not fit this optimizer");
  KVTRAIN_TRY(Receive());
  if (saved.size() < sizeof(step_)) return misfit;
  step_ = LoadAt<uint64_t>(saved.data());
  saved.remove_prefix(sizeof(step_));
  for (Key& key : keys_) {
    for (const std::span<std::byte> bytes : SavedSpans(key)) {
      if (saved.size() < bytes.size()) return misfit;
      std::memcpy(bytes.data(), saved.data(), bytes.size());
      saved.remove_prefix(bytes.size());
    }
  }
  // Another codec would never send them, while each merge went on adding them.
  if (!HasResidual(kCompressions[static_cast<size_t>(compression_.type)].codec.encoding))
    KVTRAIN_TRY(store_.drop_residuals());
  return saved.empty() ? SetOuterOptimizer() : misfit;
}

}  // namespace kvtrain

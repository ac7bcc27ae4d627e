#include "server/partition/job_settings.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

void JobSettings::TakeAnnouncement(size_t rank) {
  Worker& worker = workers_[rank];
  if (!worker.announced) return;
  worker.setting = std::exchange(worker.announced, std::nullopt);
  worker.superseded = false;
}

void JobSettings::TakePush(size_t rank, const PushSpec& push, uint64_t steps,
                           IsPresent is_present) {
  if (push.shares_codec) codec_ = push.codec;
  if (!push.optimizer) return;
  Worker& worker = workers_[rank];
  // A worker's first optimizer is no change, and that includes a restarted worker's.
  const bool changed = push.optimizer_revision > 1 &&
                       (!worker.setting || worker.setting->revision != push.optimizer_revision);
  worker.setting = {*push.optimizer, push.optimizer_revision};
  worker.steps = steps;
  worker.superseded = false;
  for (size_t other = 0; changed && other < workers_.size(); ++other) {
    if (other != rank && !is_present(other)) workers_[other].superseded = true;
  }
}

bool JobSettings::HasAnyOptimizer() const {
  return std::ranges::any_of(workers_, [](const Worker& each) { return each.setting.has_value(); });
}

std::optional<optim::Optimizer> JobSettings::OptimizerFor(std::span<const size_t> pushers) const {
  std::optional<optim::Optimizer> chosen;
  std::tuple<uint64_t, bool, uint64_t> highest;
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    const Worker& worker = workers_[rank];
    if (!worker.setting || worker.superseded) continue;
    const std::tuple precedence(worker.setting->revision, std::ranges::binary_search(pushers, rank),
                                worker.steps);
    if (chosen && precedence <= highest) continue;
    chosen = worker.setting->optimizer;
    highest = precedence;
  }
  return chosen;
}

void JobSettings::Save(proto::SettingsState& state) const {
  for (const Worker& worker : workers_) {
    proto::SettingsState::Worker& saved = *state.add_workers();
    if (worker.setting) ToProto(*worker.setting, *saved.mutable_optimizer());
    if (worker.announced) ToProto(*worker.announced, *saved.mutable_announced());
    saved.set_steps(worker.steps);
    saved.set_superseded(worker.superseded);
  }
  if (codec_) ToProto(*codec_, *state.mutable_codec());
}

absl::Status JobSettings::Restore(const proto::SettingsState& state) {
  if (state.workers_size() != std::ssize(workers_)) {
    return Invalid("its settings are of other workers");
  }
  for (int rank = 0; rank < state.workers_size(); ++rank) {
    const proto::SettingsState::Worker& saved = state.workers(rank);
    Worker& worker = workers_[rank] = {.steps = saved.steps(), .superseded = saved.superseded()};
    if (saved.has_optimizer()) {
      KVTRAIN_ASSIGN(worker.setting, FromProto(saved.optimizer()));
    }
    if (saved.has_announced()) {
      KVTRAIN_ASSIGN(worker.announced, FromProto(saved.announced()));
    }
  }
  if (state.has_codec()) {
    KVTRAIN_ASSIGN(codec_, FromProto(state.codec()));
  }
  return absl::OkStatus();
}

}  // namespace kvtrain

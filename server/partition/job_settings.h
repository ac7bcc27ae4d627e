#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kvstore/wire/request_specs.h"
#include "proto/partition_state.pb.h"

namespace kvtrain {

// Decides which optimizer and codec hold for a shard, from those that its workers have set.
//
// The optimizer is that of the worker that has changed it most often. It outlasts that worker's
// join, close or loss, until a worker that is still in the rounds changes its own.
class JobSettings {
 public:
  using IsPresent = absl::FunctionRef<bool(size_t rank)>;

  explicit JobSettings(size_t workers) : workers_(workers) {}

  // Holds a worker's change until TakeAnnouncement, so that it cannot overtake earlier pushes.
  void Announce(size_t rank, const OptimizerSetting& setting) {
    workers_[rank].announced = setting;
  }
  void DropAnnouncement(size_t rank) { workers_[rank].announced.reset(); }
  void TakeAnnouncement(size_t rank);

  // `steps` counts the worker's pushes, this one included.
  void TakePush(size_t rank, const PushSpec& push, uint64_t steps, IsPresent is_present);

  bool HasOptimizer(size_t rank) const { return workers_[rank].setting.has_value(); }
  bool HasAnyOptimizer() const;
  // The optimizer for a round with the pushes of `pushers`, in rising order. Among workers that
  // have made equally many changes, a pusher's wins, then that of the worker that has pushed most
  // often, then the lowest rank's.
  std::optional<optim::Optimizer> OptimizerFor(std::span<const size_t> pushers) const;
  // The codec for the workers that have chosen none.
  const std::optional<Codec>& codec() const { return codec_; }

  void Save(proto::SettingsState& state) const;
  absl::Status Restore(const proto::SettingsState& state);

 private:
  struct Worker {
    std::optional<OptimizerSetting> setting;
    std::optional<OptimizerSetting> announced;
    uint64_t steps = 0;
    // Another worker has changed its optimizer while this one was out of the rounds.
    bool superseded = false;
  };

  std::vector<Worker> workers_;
  std::optional<Codec> codec_;
};

}  // namespace kvtrain

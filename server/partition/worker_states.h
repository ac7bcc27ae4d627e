#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "proto/partition_state.pb.h"

namespace kvtrain {

// Whether each worker is active, has joined, has left or is outside the job. A partition waits only
// for the active ones.
class WorkerStates {
 public:
  using State = proto::CoordinatorState::State;
  static constexpr State kActive = proto::CoordinatorState::ACTIVE;
  static constexpr State kJoined = proto::CoordinatorState::JOINED;
  static constexpr State kLeft = proto::CoordinatorState::LEFT;
  static constexpr State kOutside = proto::CoordinatorState::OUTSIDE;

  explicit WorkerStates(size_t workers) : by_rank_(workers, kOutside) {
    counts_[kOutside] = workers;
  }

  size_t size() const { return by_rank_.size(); }
  size_t Count(State worker_state) const { return counts_[worker_state]; }
  State Of(size_t rank) const { return by_rank_[rank]; }
  bool IsActive(size_t rank) const { return Of(rank) == kActive; }

  void Set(size_t rank, State worker_state) {
    --counts_[by_rank_[rank]];
    ++counts_[by_rank_[rank] = worker_state];
  }

  // The active workers for which lags(rank) holds.
  template <typename Lags>
  std::vector<size_t> ActiveWhere(Lags lags) const {
    std::vector<size_t> ranks;
    for (size_t rank = 0; rank < size(); ++rank) {
      if (IsActive(rank) && lags(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

 private:
  std::vector<State> by_rank_;
  std::array<size_t, proto::CoordinatorState::State_ARRAYSIZE> counts_{};
};

}  // namespace kvtrain

#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "proto/partition_state.pb.h"

namespace kvtrain {

// Where each worker stands. A partition waits for those that are active.
class Roster {
 public:
  using Standing = proto::MeetingState::Standing;
  static constexpr Standing kActive = proto::MeetingState::ACTIVE;
  static constexpr Standing kJoined = proto::MeetingState::JOINED;
  static constexpr Standing kLeft = proto::MeetingState::LEFT;
  static constexpr Standing kOutside = proto::MeetingState::OUTSIDE;

  explicit Roster(size_t workers) : standings_(workers, kOutside) { counts_[kOutside] = workers; }

  size_t size() const { return standings_.size(); }
  size_t Count(Standing standing) const { return counts_[standing]; }
  Standing Of(size_t rank) const { return standings_[rank]; }
  bool IsActive(size_t rank) const { return Of(rank) == kActive; }

  void Set(size_t rank, Standing standing) {
    --counts_[standings_[rank]];
    ++counts_[standings_[rank] = standing];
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
  std::vector<Standing> standings_;
  std::array<size_t, proto::MeetingState::Standing_ARRAYSIZE> counts_{};
};

}  // namespace kvtrain

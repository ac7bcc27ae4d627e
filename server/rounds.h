// When pushes take effect and when pulls may be answered. Values are opaque here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/bytes.h"
#include "kvstore/wire/request_specs.h"
#include "server/stores/store.h"

namespace kvtrain {

// The workers that a partition waits for: those that have neither joined nor left.
class Roster {
 public:
  explicit Roster(size_t workers) : states_(workers, State::kActive), active_(workers) {}

  size_t size() const { return states_.size(); }
  size_t active() const { return active_; }
  bool IsActive(size_t rank) const { return states_[rank] == State::kActive; }

  void Join(size_t rank) { Retire(rank, State::kJoined); }
  void Leave(size_t rank) { Retire(rank, State::kLeft); }
  // Takes back all that have joined.
  void Reopen();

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
  enum class State : uint8_t { kActive, kJoined, kLeft };

  void Retire(size_t rank, State state);

  std::vector<State> states_;
  size_t active_;
};

// The rounds of one chunk, or of one partition's rows of a key. Outside sync mode every push is a
// round of its own.
class Rounds {
 public:
  Rounds(const proto::KeySpec& spec, size_t workers);

  // `round` must be the worker's next.
  absl::Status Add(size_t rank, uint64_t round, const PushSpec& push, Bytes frame);

  // Takes out the next round that is complete. An error is a round that changes nothing.
  std::optional<absl::StatusOr<Round>> Close(const Roster& roster);

  // Whether the worker's pushes up to `round` have been taken out and, for a pull, enough of the
  // others' too.
  bool Reached(size_t rank, uint64_t round, bool pulls, const Roster& roster) const;
  // Who keeps that from being so.
  std::vector<size_t> Laggards(uint64_t round, const Roster& roster) const;

  bool idle() const { return workers_pending_ == 0; }
  // Counts rounds from 0 again.
  void Restart();

 private:
  struct Contribution {
    PushSpec push;
    Bytes frame;
    // The worker's pushes so far, which a restart does not reset.
    uint64_t steps;
  };

  struct Worker {
    std::vector<Contribution> pending;
    uint64_t applied = 0;
    uint64_t steps = 0;
  };

  static absl::StatusOr<Round> Combine(const std::vector<Contribution>& contributions);
  Contribution TakeNext(Worker& worker);

  const proto::KeySpec::Mode mode_;
  const uint64_t staleness_;
  std::vector<Worker> workers_;
  size_t workers_pending_ = 0;
};

}  // namespace kvtrain

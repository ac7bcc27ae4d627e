// When pushes take effect and when pulls may be answered. Values are opaque here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kvstore/base/bytes.h"
#include "kvstore/wire/request_specs.h"
#include "server/partition/job_settings.h"
#include "server/partition/sections.h"
#include "server/partition/worker_states.h"
#include "server/storage/store.h"

namespace kvtrain {

// The rounds of one chunk, or of one partition's rows of a key. Outside sync mode every push is a
// round of its own.
class Rounds {
 public:
  Rounds(const proto::KeySpec& spec, size_t workers);

  // `round` must be the worker's next.
  absl::Status Add(size_t rank, uint64_t round, const PushSpec& push, Bytes frame);

  // Takes a worker's change of its optimizer that no push has carried.
  void Configure(size_t rank, const OptimizerSetting& setting, const WorkerStates& states);
  const JobSettings& settings() const { return settings_; }
  // Outside sync mode, pushes wait for as long as another worker may yet bring an optimizer.
  bool AwaitsOptimizer() const;

  // Takes out the next round that is complete. An error is a round that changes nothing.
  std::optional<absl::StatusOr<Round>> Close(const WorkerStates& states);

  // Whether the worker's pushes up to `round` have been taken out and, for a pull, enough of the
  // others' too.
  bool Reached(size_t rank, uint64_t round, bool pulls, const WorkerStates& states) const;
  // The workers whose missing pushes keep Reached from being true.
  std::vector<size_t> Laggards(size_t rank, uint64_t round, const WorkerStates& states) const;

  bool idle() const { return workers_pending_ == 0; }
  // Counts rounds from 0 again.
  void Restart();
  // Drops a lost worker's pushes, so that it counts as "no gradient".
  void Forget(size_t rank);
  // Starts the rounds of workers that have just become active. They count from 0, and their first
  // round is the slowest other worker's next.
  void Admit(std::span<const size_t> newcomers, const WorkerStates& states);

  void Save(proto::RoundsState& state, Sections& sections) const;
  absl::Status Restore(const proto::RoundsState& state, const Sections& sections,
                       absl::FunctionRef<absl::Status(const PushSpec&, const Bytes&)> check);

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
    // The rounds of this generation that came before its entry.
    uint64_t missed = 0;
  };

  // The workers whose next pushes make up a complete round, in rising order.
  std::vector<size_t> NextPushers(const WorkerStates& states) const;
  static absl::StatusOr<Round> Combine(const std::vector<Contribution>& contributions,
                                       std::span<const size_t> ranks);
  Contribution TakeNext(Worker& worker);

  const proto::KeySpec::Mode mode_;
  const uint64_t staleness_;
  std::vector<Worker> workers_;
  size_t workers_pending_ = 0;
  JobSettings settings_;
};

}  // namespace kvtrain

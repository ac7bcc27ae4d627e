// The values of one chunk, or of one partition's rows of a key. Workers are unknown here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cpu/update.h"
#include "kvstore/base/bytes.h"
#include "kvstore/base/id_merger.h"
#include "kvstore/wire/request_specs.h"
#include "server/stores/memory_budget.h"

namespace kvtrain {

// A closed round. Its sum is the gradient or, without an optimizer, the new value.
struct Round {
  struct Term {
    Codec codec;
    Bytes frame;
    double scale = 1;
  };
  // In rank order.
  std::vector<Term> terms;
  std::optional<optim::Optimizer> optimizer;
  bool drops_residual = false;
};

// Memory that the stores of one thread share, so that it stays in the cache.
struct Scratch {
  std::vector<std::byte> sum;
  IdMerger merger;
  // These follow the merger's distinct ids.
  std::vector<uint32_t> slots;
  std::vector<std::byte*> rows;
  std::vector<uint32_t> order;
};

// Frames are checked when they arrive, so that a round can fail only for lack of memory, and then
// changes nothing in the store.
class Store {
 public:
  virtual ~Store() = default;

  virtual absl::Status CheckValues(Encoding encoding, const Bytes& frame) const = 0;
  virtual absl::Status CheckIds(const Bytes& ids) const = 0;

  // Sets the values, and forgets all else.
  virtual absl::Status Load(const Bytes& frame, Scratch& scratch) = 0;
  // The round has at least one term.
  virtual absl::Status Apply(const Round& round, Scratch& scratch) = 0;
  // Fills in `reply` and returns its frame.
  virtual Bytes Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
                     proto::Reply& reply) = 0;
};

// Counts an optimizer's steps, and notices when its state no longer fits.
class OptimizerClock {
 public:
  // Starts a step. Returns true if the state must first be replaced by state_values() zeros.
  bool Advance(const optim::Optimizer& optimizer, const cpu::RowFormat& format) {
    const size_t needed = cpu::StateValues(optimizer, format);
    const bool changed = step_ == 0 || optimizer.index() != kind_ || needed != state_values_;
    kind_ = optimizer.index();
    state_values_ = needed;
    step_ = changed ? 1 : step_ + 1;
    return changed;
  }

  uint64_t step() const { return step_; }
  size_t state_values() const { return state_values_; }

 private:
  size_t kind_ = 0;
  size_t state_values_ = 0;
  uint64_t step_ = 0;
};

}  // namespace kvtrain

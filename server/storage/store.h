// The values of one chunk, or of one partition's rows of a key. Workers are unknown here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/cpu/update.h"
#include "kvstore/base/bytes.h"
#include "kvstore/base/id_merger.h"
#include "kvstore/format/shard_image.h"
#include "kvstore/wire/request_specs.h"
#include "server/storage/memory/memory_budget.h"
#include "server/storage/memory/row_map.h"

namespace kvtrain {

// A closed round. Its sum is the gradient or, without an optimizer, the new value.
struct Round {
  struct Term {
    Codec codec;
    Bytes frame;
    double scale = 1;
    uint32_t rank = 0;
  };
  // In rank order.
  std::vector<Term> terms;
  std::optional<optim::Optimizer> optimizer;
  bool drops_residual = false;
  // The round is not applied: only the norm of its sum is wanted.
  bool measures = false;
};

// Memory that the stores of one thread share, so that it stays in the cache.
struct Scratch {
  std::vector<std::byte> sum;
  IdMerger merger;
  // For each of a term's ids, its number among the merger's distinct ones.
  std::vector<uint32_t> numbers;
  // The distinct ids that have rows or get them, where that is not all of them.
  std::vector<uint64_t> admitted;
  std::vector<uint32_t> slots;
  // The places in `slots` of the rows that are new.
  std::vector<uint32_t> added;
  std::vector<std::byte*> rows;
  // Rows of bf16, widened for their step.
  std::vector<float> wide;
};

// What a store takes from a saved one.
enum class Restoring : uint8_t {
  // Everything, so that the workers' views of a chunk stay valid.
  kReplica,
  // Everything, under a version that no worker holds.
  kCheckpoint,
  // As kCheckpoint, but neither the optimizer's state nor compression's.
  kValues,
};

// A table's stored rows, or the counts of the ids that await min_count.
enum class RowKind : uint8_t { kRows, kCandidates };

// Frames are checked when they arrive, so that a round can fail only for lack of memory, and then
// changes nothing in the store.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  virtual absl::Status CheckValues(Encoding encoding, const Bytes& frame) const = 0;
  virtual absl::Status CheckIds(const Bytes& ids) const = 0;

  // Sets the values, and forgets the optimizer's and compression's state.
  virtual absl::Status Load(const Bytes& frame, Scratch& scratch) = 0;
  // The round has at least one term.
  virtual absl::Status Apply(const Round& round, Scratch& scratch) = 0;
  // The squared norm of the sum that Apply would take.
  virtual double SquaredNorm(const Round& round, Scratch& scratch) const = 0;
  // Checks the frame, and changes nothing if it returns an error.
  virtual absl::Status Write(const proto::Write& write, const Bytes& frame) = 0;
  // Fills in `reply` and returns its frame.
  virtual Bytes Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
                     proto::Reply& reply) = 0;
  // Starts on other threads the disk reads that a Read of these ids would wait for. One of those
  // threads calls `on_done`, unless that is empty, whenever IsFetching may have become false.
  virtual void StartFetch(const Bytes& /*ids*/, const std::function<void()>& /*on_done*/) {}
  virtual bool IsFetching() const { return false; }

  // The rows that it stores; 0 for a dense chunk.
  virtual size_t rows() const = 0;

  // Returns its state as of now, without copying its rows. The image stays the same while the store
  // goes on, and may outlive it. An image for a checkpoint must be read and destroyed by another
  // thread, with no more help from this one: a store waits once such images hold too much memory.
  virtual ShardImage Cut(Cutting purpose) = 0;

  // Replaces its state by the image's, but for the rows, which start empty. RestoreRows then adds
  // them in any order, passing over those of other partitions, and of each row the state that is
  // not wanted. After an error the store is usable, but holds only part of them.
  virtual absl::Status BeginRestore(const ShardImage& image, Restoring what) = 0;
  virtual absl::Status RestoreRows(RowKind /*kind*/, const RowBatch& /*batch*/) {
    return absl::InvalidArgumentError("it has no rows");
  }
  virtual void EndRestore() {}
};

// Counts an optimizer's steps, and notices when its state no longer fits.
class OptimizerClock {
 public:
  OptimizerClock() = default;
  explicit OptimizerClock(const ShardCounters& saved)
      : kind_(saved.optimizer_kind),
        state_values_(saved.state_values),
        step_(saved.optimizer_steps) {}

  // `count` is 1 for a row, and a dense chunk's number of values.
  OptimizerClock(const proto::StateHeader& header, size_t count)
      : kind_(header.kind()), state_values_(header.width() * count), step_(header.steps()) {}

  void ToHeader(size_t count, proto::StateHeader& header) const {
    header.set_kind(static_cast<uint32_t>(kind_));
    header.set_width(count == 0 ? 0 : state_values_ / count);
    header.set_steps(step_);
  }
  ShardCounters ToCounters() const { return {kind_, state_values_, step_}; }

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

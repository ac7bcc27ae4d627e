// The settings and results of the calls in kvstore.h.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/optimizer.h"
#include "kernels/tensor.h"

namespace kvtrain {

class Network;

using WarningHandler = std::function<void(const std::string&)>;
using InterruptCheck = std::function<absl::Status()>;

struct Options {
  // What is left unset here comes from KVTRAIN_SCHEDULER, KVTRAIN_RANK, KVTRAIN_NUM_WORKERS and
  // KVTRAIN_TIMEOUT, or else from torchrun's RANK and WORLD_SIZE. With no rank in any of these
  // places, the scheduler chooses one.
  std::string scheduler;  // host:port
  std::optional<int> rank;
  std::optional<int> num_workers;
  // How long one wait may go without progress. 300 s by default.
  std::optional<std::chrono::milliseconds> timeout;

  // All workers must agree on these three.
  uint64_t staleness = 2;          // For dist_ssp.
  uint64_t seed = 0;               // Of the first values of table rows.
  size_t chunk_bytes = 256 << 10;  // Rounded up to a multiple of 256 values.

  // How many bytes may be on their way to each server.
  size_t byte_budget = 8 << 20;

  // May be called on any thread. By default warnings go to glog.
  WarningHandler on_warning;

  // Set only by a launcher whose roles share this process.
  std::shared_ptr<Network> network;

  // A thread that waits calls it at least every 50 ms. An error ends the wait and fails the job. It
  // must not use the store.
  InterruptCheck check_interrupt;
};

struct Compression {
  enum class Type : uint8_t { kNone, kTwoBit, kTwoBitAuto, kBFloat16, kFloat16, kTopK };

  // `name` is "none", "2bit", "2bit-auto", "bf16", "fp16" or "topk".
  static absl::StatusOr<Compression> named(std::string_view name, float threshold = 0.5);

  bool operator==(const Compression&) const = default;

  Type type = Type::kNone;
  // For kTwoBit.
  float pos_threshold = 0.5;
  float neg_threshold = -0.5;
};

struct InitOptions {
  // By default the value is a vector.
  std::vector<uint64_t> shape;
  // Lets pushes and pulls name rows, along the first dimension.
  bool row_sparse = false;
  // The key only sums or averages: in synchronous rounds whatever the store's type, and with
  // no optimizer or compression but one that is set for it by name. It suits metrics.
  bool reduction = false;
  // Rank 0's value replaces the one that the key has, and its optimizer state starts anew. Put a
  // barrier before and after, so that no round and no pull meets it halfway.
  bool replace = false;
};

struct PushOptions {
  // Higher goes first, among different keys.
  int priority = 0;
  // Makes the round a weighted mean instead of a sum. All of its pushes must then have one.
  std::optional<double> weight;
  // A pushpull of a dense key into the host's memory adds the bits of the output's values to this,
  // while they are in the cache. It must be left alone for as long as the output.
  uint64_t* checksum = nullptr;
  // The wait for a pushpull gives the shared memory of its gradient back, for other keys to use.
  // Otherwise each key keeps its own, and a step allocates nothing.
  bool frees_buffer = false;
};

struct PullOptions {
  int priority = 0;
  // Gives the servers' own values, not those that compression lets the workers see.
  bool exact = false;
};

// One row for each id. The rows of repeated ids are summed.
struct RowSparse {
  std::span<const uint64_t> ids;
  ConstTensor rows;
};

struct TableOptions {
  enum class Init : uint8_t { kZeros, kNormal, kUniform };

  size_t dim = 0;
  // By default the store's.
  std::optional<optim::Optimizer> optimizer;
  Init init = Init::kNormal;
  // The standard deviation, or the largest magnitude.
  float init_scale = 0.01;
  // As in InitOptions.
  bool reduction = false;

  // Compression that is set for all keys does not apply to tables. kTwoBit leaves rows whole.
  Compression compression;
  // A row is stored once this many steps have pushed to it, and reads as zeros until then.
  uint32_t min_count = 1;
  // A row is dropped after this many steps with no push to it.
  std::optional<uint64_t> ttl_steps;
  // Divided among the job's partitions, each of which drops the rows pushed to longest ago.
  std::optional<uint64_t> max_rows;
  // How the servers store the values: kFloat32, or kBFloat16 with stochastic rounding. Calls take
  // and give floats in either case, and optimizer state is in floats.
  DType dtype = DType::kFloat32;
};

struct BoundaryOptions {
  // Lets restarted workers enter the job here. All workers must agree on it.
  bool admits = true;
};

struct SaveOptions {
  // JSON, for this rank to get back.
  std::string extra = "null";
  // Older checkpoints in the folder are removed, so that this many remain, and those that they
  // build on.
  int keep = 3;
  // Writes all rows, and not only those that have changed since the folder's newest checkpoint.
  bool whole = false;
};

struct LoadOptions {
  // If false, only values are loaded: optimizer state and residuals start anew.
  bool optimizer_state = true;
  // Demands that the checkpoint have just the declared keys. Shapes must match in any case.
  bool strict = true;
};

struct TableContents {
  std::vector<uint64_t> ids;  // Ascending; in a scan, as signed numbers.
  std::vector<float> rows;
};

// What the servers' optimizer has accumulated for a key.
struct OptimizerState {
  // Only the optimizer's kind is used. It is empty before the first step.
  std::optional<optim::Optimizer> optimizer;
  uint64_t steps = 0;
  // A dense key has `width` arrays of its own size, one after another. Other keys have `width`
  // values for each of `ids`, and zeros for any other row.
  size_t width = 0;
  std::vector<uint64_t> ids;
  // Doubles for an fp64 key, and floats for all others.
  std::vector<std::byte> values;
};

// What a 2-bit codec has yet to send of a dense key. Each is empty, or has the key's size.
struct Residuals {
  std::vector<float> worker;
  // The residual of the servers' sums. Only rank 0 reads and writes it.
  std::vector<float> server;
};

struct Stats {
  // All that went to the servers and came from them, headers and retries included.
  uint64_t bytes_pushed = 0;
  uint64_t bytes_pulled = 0;
  // How many more bytes of values would have travelled without compression.
  uint64_t bytes_saved = 0;
  uint64_t pushes = 0;
  uint64_t pulls = 0;
  // Parts of requests that were sent again because they or their replies were lost.
  uint64_t retries = 0;
  // Blocks or rows of a gradient that a 2-bit codec left out for holding a NaN or an infinity.
  uint64_t nonfinite_blocks = 0;
  // The messages of requests that went to the servers.
  uint64_t messages = 0;
};

}  // namespace kvtrain

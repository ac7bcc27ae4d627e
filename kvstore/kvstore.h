// A worker's handle on the parameter servers. docs/kvstore.md explains rounds and modes.
//
// Threads: calls may come from any thread, and take effect in the order in which they are made; so
// a push that blocks, being too far ahead, holds up other threads' calls too.
// Memory: inputs may be reused as soon as a call returns. A Device must outlive the store.
// Failure: a wrong argument gives InvalidArgument or NotFound and leaves the store usable. A
// timeout, or a loss that the job cannot survive, ends it, and every later call returns that error.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/optimizer.h"
#include "kernels/tensor.h"
#include "kvstore/options.h"

namespace kvtrain {

class Collection;
class KVStore;
class Operation;
struct BackgroundSave;
struct Session;

// Joins a job as a worker, and waits until all of its processes have started.
// `type` is "dist_sync" (or "dist_device_sync"), "dist_async" or "dist_ssp".
absl::StatusOr<std::unique_ptr<KVStore>> create(std::string_view type = "dist_sync",
                                                Options options = {});

// A pull under way. Its output must be left alone until wait() returns. Dropping it waits too,
// and leaves any error from the servers to the next call that waits.
class [[nodiscard]] Future {
 public:
  Future() = default;
  Future(Future&& other) noexcept = default;
  Future& operator=(Future&& other) noexcept;
  ~Future();

  absl::Status wait();
  // As wait(), but an output on a Device is written by its next Flush, in the order of its
  // stream. So one launch can decode the replies to many pulls.
  absl::Status wait_for_reply();
  // Whether wait() would return at once.
  bool done() const;
  // The error of a call that could not start, such as for a wrong argument. wait() returns it too.
  const absl::Status& refusal() const { return status_; }

 private:
  friend struct Session;
  void Abandon();

  std::shared_ptr<Session> session_;
  std::shared_ptr<Operation> operation_;
  absl::Status status_;
};

// A pass over a table's stored rows, for one thread at a time. It holds about 32 MB besides the
// batch. The table may change meanwhile: no id comes twice, and a row that is stored throughout
// comes once, with values from some moment of the scan.
class TableScan {
 public:
  // The next rows, in rising order of their ids as signed numbers, or none at the end.
  absl::StatusOr<TableContents> next();

 private:
  friend class Table;
  class Merger;
  explicit TableScan(std::shared_ptr<Merger> merger);

  std::shared_ptr<Merger> merger_;
};

// Rows of floats under 64-bit ids. A row is stored from its first push or assign.
class Table {
 public:
  const std::string& name() const { return name_; }
  size_t dim() const;

  // Writes a row for each id, in order. A row that is not stored reads as its first value, or as
  // zeros if `create` is false. Either way the pull stores nothing.
  absl::Status pull(std::span<const uint64_t> ids, Tensor out, bool create = true,
                    const PullOptions& options = {});
  Future pull_async(std::span<const uint64_t> ids, Tensor out, bool create = true,
                    const PullOptions& options = {});

  // One step of the table. Every worker takes it, if need be with no ids.
  absl::Status push(std::span<const uint64_t> ids, ConstTensor gradients,
                    const PushOptions& options = {});

  // The calls below are not rounds. They first wait until this worker's pushes have been applied.
  absl::StatusOr<uint64_t> size();
  absl::StatusOr<std::vector<bool>> contains(std::span<const uint64_t> ids);
  // Each batch but the last has `batch_size` rows.
  absl::StatusOr<TableScan> scan(size_t batch_size) const;
  absl::StatusOr<TableContents> contents();

  // Stores these rows, whatever min_count. Those that were stored keep their optimizer state. No id
  // may come twice. Other workers see the change at any moment, unless barriers keep them away.
  absl::Status assign(std::span<const uint64_t> ids, ConstTensor rows);
  // As assign, but it also drops all other rows.
  absl::Status replace(std::span<const uint64_t> ids, ConstTensor rows);
  // Drops these rows, their optimizer state and their counts towards min_count. Ids may repeat, and
  // need not be stored.
  absl::Status erase(std::span<const uint64_t> ids);

 private:
  friend class KVStore;
  Table(std::shared_ptr<Session> session, std::string_view name);

  std::shared_ptr<Session> session_;
  std::string name_;
};

// A save whose files are being written while training goes on. It may be dropped. Each worker can
// wait for it by itself, and all get the same outcome.
class SaveFuture {
 public:
  // Returns once the checkpoint is committed. A save that has failed leaves the store usable.
  absl::Status wait();
  // Whether wait() would return at once. Until then it asks a server.
  bool done() const;

 private:
  friend class KVStore;

  std::shared_ptr<Session> session_;
  std::shared_ptr<BackgroundSave> save_;
};

// While one lives, calls are held back, to leave in one message for each server. A call that
// waits sends them at once. This thread's calls also do not wait for a Device to read their inputs:
// it reads them all in one launch at the group's end, in the order of its stream.
class [[nodiscard]] CallGroup {
 public:
  CallGroup(const CallGroup&) = delete;
  CallGroup& operator=(const CallGroup&) = delete;
  ~CallGroup();

 private:
  friend class KVStore;
  explicit CallGroup(std::shared_ptr<Session> session);

  std::shared_ptr<Session> session_;
  const Session* outer_;
};

// How many workers a job has, and may have.
struct WorkerCounts {
  // At its start.
  int starting = 1;
  // The fewest with which it goes on.
  int min = 1;
  // It was given --max-workers, so its workers are meant to come and go.
  bool elastic = false;
  // With fewer than `min` it waits for replacements, instead of failing.
  bool restarts = false;
};

class KVStore {
 public:
  // Declared keys. None means all keys, also those declared later, except for reductions, for
  // tables that have an optimizer of their own, and for the compression of any table.
  using Keys = std::vector<std::string>;
  using Gathered = std::vector<std::optional<std::string>>;

  // Closes the store. If that finds a push lost, and no call has said so, the process will not exit
  // with 0. While an exception unwinds the stack, it fails the job instead.
  ~KVStore();

  int rank() const;
  // The number of ranks. With --max-workers it is that, although fewer may be running.
  int num_workers() const;
  WorkerCounts worker_counts() const;
  const std::string& type() const;
  // Whether this worker came to a job that was already running: it is late, or replaces one that
  // died. Its `init` then only checks shapes, and its first barrier or join, or the wait before its
  // first push, lasts until the others reach their next barrier or join.
  bool restarted() const;

  // These apply from the next push on, and also to workers that do not call them. The servers keep
  // an optimizer's state for as long as its kind, and which of its state is in use, stay the same.
  absl::Status set_optimizer(const optim::Optimizer& optimizer, const Keys& keys = {});
  absl::Status set_learning_rate(double lr, const Keys& keys = {});
  absl::Status set_gradient_compression(const Compression& compression, const Keys& keys = {});

  // Forgets what compression has yet to send of earlier gradients, as after a step that is skipped.
  absl::Status drop_residuals(const Keys& keys = {});

  // Every worker declares the keys that it uses, in any order. Rank 0's value is kept.
  // Declaring a key again leaves its value and settings alone, and is an error if it names others.
  absl::Status init(std::string_view key, ConstTensor value, const InitOptions& options = {});
  absl::Status broadcast(std::string_view key, ConstTensor value, Tensor out,
                         const InitOptions& options = {});
  absl::StatusOr<Table> table(std::string_view name, const TableOptions& options);
  // Joins declared tables; see kvstore/collection.h. All workers name them in the same order.
  absl::StatusOr<Collection> collection(const Keys& tables);

  // Returns without waiting for the round; std::nullopt is "no gradient". If the servers refuse
  // the push, the next call that waits says so.
  absl::Status push(std::string_view key, std::optional<ConstTensor> gradient,
                    const PushOptions& options = {});
  absl::Status push(std::string_view key, const RowSparse& gradient,
                    const PushOptions& options = {});

  // Gives the value after this worker's last push.
  absl::Status pull(std::string_view key, Tensor out, const PullOptions& options = {});
  Future pull_async(std::string_view key, Tensor out, const PullOptions& options = {});

  // Writes a row for each id, in order.
  absl::Status row_sparse_pull(std::string_view key, std::span<const uint64_t> row_ids, Tensor out,
                               const PullOptions& options = {});
  Future row_sparse_pull_async(std::string_view key, std::span<const uint64_t> row_ids, Tensor out,
                               const PullOptions& options = {});

  // A push and a pull in one round trip. `out` may be the gradient's own memory.
  absl::Status pushpull(std::string_view key, std::optional<ConstTensor> gradient, Tensor out,
                        const PushOptions& options = {});
  Future pushpull_async(std::string_view key, std::optional<ConstTensor> gradient, Tensor out,
                        const PushOptions& options = {});

  // A push in two halves, so that a gradient can travel before its weight and the optimizer's
  // settings are known. The servers multiply it by `scale`. Any other push or stage of the key
  // discards it, and the key's residual. Only a dense key is pulled in the same call.
  absl::Status stage(std::string_view key, ConstTensor gradient, int priority = 0);
  absl::Status stage(std::string_view key, const RowSparse& gradient, int priority = 0);
  absl::Status push_staged(std::string_view key, const PushOptions& options = {}, double scale = 1);
  Future pushpull_staged(std::string_view key, Tensor out, const PushOptions& options = {},
                         double scale = 1);
  // A synchronous round that changes nothing, and gives the squared norm that the round of the
  // staged gradients would have. A worker that has staged none brings only its weight.
  Future measure_staged(std::string_view key, double& squared_norm, const PushOptions& options = {},
                        double scale = 1);

  // The rows of a row-sparse key that any worker may have changed since the last call, or since its
  // first values. They are in rising order.
  absl::StatusOr<std::vector<uint64_t>> changed_rows(std::string_view key);

  // These read the state after this worker's last push, and need no other worker.
  absl::StatusOr<OptimizerState> optimizer_state(std::string_view key);
  absl::StatusOr<Residuals> residuals(std::string_view key);

  // These change a key outside any round, once this worker's pushes to it have been applied. Other
  // workers see that at any moment, unless barriers keep them away. `assign` keeps the optimizer's
  // state, and takes rows of any key, along its first dimension. No id may come twice.
  absl::Status assign(std::string_view key, ConstTensor value);
  absl::Status assign(std::string_view key, const RowSparse& rows);
  absl::Status set_optimizer_state(std::string_view key, const OptimizerState& state);
  absl::Status set_residuals(std::string_view key, const Residuals& residuals);

  CallGroup group_calls();

  // Waits until every worker is here, or in join(), and the servers have their earlier pushes.
  absl::Status barrier(const BoundaryOptions& options = {});

  // For a worker that is out of data: rounds close without it until all workers have joined.
  absl::Status join(const BoundaryOptions& options = {});

  // Gives every worker's bytes, by rank. It is a synchronous round in any mode, so it waits for all
  // workers but those that have joined or left, or are lost; their entries are empty. All callers
  // get the same result. Calls under one tag must not overlap, and each tag is kept until the job
  // ends, so use few.
  absl::StatusOr<Gathered> all_gather(std::string_view tag, std::string_view bytes);
  // The result of the latest all_gather under `tag`, for a worker that has restarted. It waits for
  // nobody. All entries are empty if there was none. Servers keep a result only if each entry had
  // at most 4 MiB, and at most 128 MiB / workers; otherwise this is an error.
  absl::StatusOr<Gathered> last_gather(std::string_view tag);

  // Every worker calls these; one that has joined takes part in a save from there. A checkpoint is
  // a new subfolder of `folder`, which the servers must see under the same path. A save that fails
  // leaves the store usable, and earlier checkpoints as they were.
  absl::Status save(const std::string& folder, const SaveOptions& options = {});
  // As save, but returns once the servers have taken the state, and commits the checkpoint with no
  // further call. The next save, load or close waits for it. If it has failed and nobody has waited
  // for it, the first two warn, and close returns the error.
  absl::StatusOr<SaveFuture> save_async(const std::string& folder, const SaveOptions& options = {});
  // The future of the latest save_async. If there has been none, it is done.
  SaveFuture last_save();
  // Takes a checkpoint, or the newest in a folder of them that is whole, into the keys that have
  // been declared. Returns this rank's `extra`.
  absl::StatusOr<std::string> load(const std::string& folder, const LoadOptions& options = {});
  // As load, but nothing where there is no checkpoint. A restarted worker only reads its `extra`,
  // since the job is past that checkpoint.
  absl::StatusOr<std::optional<std::string>> resume(const std::string& folder);

  // Keeps other jobs out of a folder until unlock_folder or close, as `save` does with its own.
  // An error if another job is running there. Each worker calls it for itself.
  absl::Status lock_folder(const std::string& folder);
  void unlock_folder(const std::string& folder);

  // Tells the job that this worker is getting on with long work that does not use the store, such
  // as reading its data, so that the others' waits do not time out. It costs one atomic addition.
  void report_progress();

  Stats stats() const;

  // Leaves the job, which no longer waits for this worker, and waits until its pushes have been
  // applied. An error if one was not.
  absl::Status close();

  // Closes the store and frees this worker's rank, so that another process may take it. To the
  // other workers it is as if this one were lost, so call it after a barrier or a join.
  absl::Status withdraw();

  // Fails the job, giving every process `cause`.
  void abort(const absl::Status& cause);

 private:
  friend absl::StatusOr<std::unique_ptr<KVStore>> create(std::string_view type, Options options);
  explicit KVStore(std::shared_ptr<Session> session);

  // Waits for the latest save_async, and returns its error unless that has been reported.
  absl::Status FinishSaving();

  std::shared_ptr<Session> session_;
  int exceptions_at_start_;
};

}  // namespace kvtrain

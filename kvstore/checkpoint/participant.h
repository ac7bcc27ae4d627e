#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/checkpoint/chain.h"
#include "kvstore/kvstore.h"
#include "proto/data.pb.h"

namespace kvtrain {
class Catalog;
struct Assignment;
}  // namespace kvtrain

namespace kvtrain::checkpoint {

// What a save or a load needs from the worker that runs it. A KVStore implements it with sockets
// and the real clock, and the simulator with its own, so that both run the same save and load code.
class Participant {
 public:
  virtual ~Participant() = default;

  virtual const Assignment& assignment() const = 0;
  virtual const Options& options() const = 0;
  // The catalog may be used only while the lock is held.
  virtual Catalog& catalog() = 0;
  virtual std::unique_lock<std::mutex> LockCatalog() = 0;

  // These block as the KVStore's calls and kvtrain::RunControlRequest do.
  virtual absl::Status Barrier(const BoundaryOptions& options) = 0;
  virtual absl::StatusOr<KVStore::Gathered> AllGather(std::string_view tag,
                                                      std::string_view bytes) = 0;
  virtual absl::StatusOr<KVStore::Gathered> LastGather(std::string_view tag) = 0;
  virtual absl::StatusOr<std::vector<proto::Reply>> RunControlRequest(proto::Request::Action action,
                                                                      std::string task) = 0;
  // The same for a request that keeps no order with this worker's others.
  virtual absl::StatusOr<std::vector<proto::Reply>> RunUnordered(proto::Request::Action action,
                                                                 std::string task,
                                                                 const proto::Outcome& outcome) = 0;

  // Runs `work` while this worker goes on. Its participant may only make unordered requests, and
  // use the clock and the options.
  virtual void RunInBackground(std::function<void(Participant&)> work) = 0;
  virtual bool is_background() const = 0;
  virtual ChainLimits chain_limits() const { return {}; }

  // Fails the job, and every later request with it.
  virtual void Abort(const absl::Status& cause) = 0;

  // Keeps other jobs out of a folder that this one saves to.
  virtual absl::Status LockFolder(const std::filesystem::path& folder) = 0;
  // A load is about to begin.
  virtual void OnLoad() = 0;
  // This worker is about to set the restored marker.
  virtual void OnRestored() = 0;

  virtual Time Now() const = 0;
  // When this worker last heard that any process of the job had made progress.
  virtual Time LastProgress() const = 0;
  virtual void Sleep(Duration duration) = 0;

  // How long a wait that began at `start` has gone without progress in the job.
  Duration TimeStalled(Time start) const { return Now() - std::max(start, LastProgress()); }
};

}  // namespace kvtrain::checkpoint

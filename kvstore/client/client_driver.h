#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "kvstore/base/ticker.h"
#include "kvstore/client/client_core.h"
#include "kvstore/membership/member.h"
#include "kvstore/membership/server_dialers.h"

namespace kvtrain {

// Runs a ClientCore over ZeroMQ on a thread of its own, so that gradients travel while the caller
// computes. Thread-safe. The first failure ends every wait, and fails the job.
class ClientDriver {
 public:
  // How many of a key's operations may be open before Submit blocks.
  static constexpr size_t kMaxOpenOperations = 2 * kRoundWindow;

  ClientDriver(const Options& options, Member& member, const Assignment& assignment);
  ~ClientDriver();

  absl::Status Submit(const std::shared_ptr<Operation>& operation);
  // Returns the operation's error, or else that of an earlier detached one. For a LEAVE, that may
  // also be the error of a push that nobody has waited for. Once it returns, the operation's output
  // is no longer written to.
  absl::Status Wait(const Operation& operation);

  // Waits for a save request other than `answered`. Returns nothing once `join` is over.
  std::optional<std::string> AwaitSaveRequest(const Operation& join, const std::string& answered);

  // Like Wait, but leaves any error for the next Wait to return.
  void Abandon(const Operation& operation);

  // Between Hold and Release, submitted operations are sent only when a caller waits.
  void Hold();
  void Release();

  // As ClientCore::OnLoad, in order with the operations that are submitted later.
  void OnLoad();

  bool IsOver(const Operation& operation);

  // Stops the thread. Open and later calls return `reason`, unless there is an earlier one.
  void Stop(const absl::Status& reason);

  absl::Status failure();
  Stats stats();

 private:
  template <typename Predicate>
  void Await(std::unique_lock<std::mutex>& lock, Predicate ready);

  void Stop(std::unique_lock<std::mutex>& lock, const absl::Status& reason);

  void Run();
  absl::Status Turn(std::vector<zmq::pollitem_t>& items);
  void Report();
  void ShareProgress();
  // Takes the callers' submitted operations, and wakes those whose operations have completed.
  absl::Status ExchangeWithCallers(Time now);

  Member& member_;
  const InterruptCheck check_interrupt_;
  Wakeup wakeup_;

  // Only the driver's thread uses these.
  ClientCore core_;
  ServerDialers servers_;
  Ticker reports_{kReportInterval, Time()};
  std::vector<std::shared_ptr<Operation>> taken_;
  Time last_turn_;
  uint64_t shared_progress_ = 0;
  proto::Stage shared_stage_ = proto::STAGE_SETTING_UP;

  std::mutex mutex_;
  std::condition_variable progress_;
  std::vector<std::shared_ptr<Operation>> submitted_;
  int waiters_ = 0;
  int holds_ = 0;
  Time waiting_since_;
  absl::Status stop_reason_;
  // Set when the thread has let go of every operation.
  absl::Status failure_;
  absl::Status detached_error_;
  // The pushes that have failed and whose callers have yet to wait for them.
  std::vector<std::shared_ptr<const Operation>> failed_pushes_;
  bool loaded_ = false;
  Stats stats_;
  std::string save_request_;

  std::thread thread_;
};

}  // namespace kvtrain

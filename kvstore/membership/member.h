#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "kvstore/membership/member_core.h"
#include "kvstore/net/sockets.h"
#include "kvstore/options.h"

namespace kvtrain {

// This process as a node, with a new incarnation.
proto::Node DescribeSelf(proto::Role role, std::optional<int> rank);

// How often a start that takes long says who it waits for.
Duration StartReportInterval(Duration timeout);

// Runs a MemberCore on a thread of its own, so that a node stays alive however long it computes.
// Thread-safe.
class Member {
 public:
  Member(Network& network, MemberConfig config);
  // Without End(), the node just falls silent.
  ~Member();

  // Waits for the job to start. `on_delay` hears who is awaited if that takes long.
  absl::StatusOr<Assignment> AwaitStart(const WarningHandler& on_delay,
                                        const InterruptCheck& check_interrupt = {});

  void SetStep(uint64_t step) { step_.store(step, std::memory_order_relaxed); }

  // Tells the scheduler that this node has finished or failed, without waiting.
  void End(const absl::Status& status);
  // Waits, no longer than the liveness period after End(), until the job is over for this node.
  absl::Status AwaitOutcome(const InterruptCheck& check_interrupt = {});

  // Readable once AwaitOutcome() would not wait.
  zmq::pollitem_t OutcomeItem() const { return concluded_.PollItem(); }

 private:
  void Run();

  const Duration report_interval_;
  Dialer scheduler_;
  Wakeup wakeup_;
  Wakeup concluded_;
  std::atomic<uint64_t> step_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  MemberCore core_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace kvtrain

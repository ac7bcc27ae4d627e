#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kvstore/base/random_id.h"
#include "kvstore/job/environment.h"
#include "kvstore/options.h"
#include "kvstore/transport/listener.h"
#include "scheduler/scheduler_core.h"

namespace kvtrain {

struct SchedulerOptions {
  ListenOptions listen;
  JobShape shape;
  Duration timeout = kDefaultTimeout;
  // Is told which nodes are missing, when the wait for them is long.
  WarningHandler on_warning = [](const std::string& /*warning*/) {};
  // Where a resilient job's state is kept while it runs. If the file exists, the scheduler resumes
  // the job that it describes.
  std::string state_file;
  // Called with the job's status about once a second, on the scheduler's thread.
  std::function<void(const proto::StatusReport&)> on_report;
  // The job's unique id, unless the state file has one already.
  uint64_t job = RandomId();
  // A process that asks for the rank of a live one replaces it, unless that has a last replica.
  bool prefers_newcomers = false;
  // Is asked before the scheduler writes or sends anything. With an error, Run returns that and
  // leaves the job to a successor.
  std::function<absl::Status()> may_act = absl::OkStatus;
};

// Runs a SchedulerCore over ZeroMQ.
class Scheduler {
 public:
  static absl::StatusOr<std::unique_ptr<Scheduler>> Open(Network& network,
                                                         SchedulerOptions options);

  const std::string& address() const { return listener_.address(); }
  uint64_t job() const;

  // Returns how the job ended.
  absl::Status Run();
  // Fails the job, unless it has ended. Any thread may call it.
  void Stop() { stop_.Signal(); }

 private:
  Scheduler(Listener listener, SchedulerOptions options);

  absl::Status SaveAndSend(SchedulerCore& core);

  Listener listener_;
  std::optional<proto::SchedulerState> restored_state_;
  const SchedulerOptions options_;
  Wakeup stop_;
};

}  // namespace kvtrain

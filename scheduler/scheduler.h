#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kvstore/blob/folder_lock.h"
#include "kvstore/job/environment.h"
#include "kvstore/options.h"
#include "kvstore/transport/sockets.h"
#include "scheduler/scheduler_core.h"

namespace kvtrain {

struct SchedulerOptions {
  ListenOptions listen;
  JobShape shape;
  Duration timeout = kDefaultTimeout;
  // Hears who is awaited when that takes long.
  WarningHandler on_warning = [](const std::string& /*warning*/) {};
  // Where a resilient job's state is kept while it runs. If the file is there, the scheduler takes
  // up the job that it describes.
  std::string state_file;
  // Hears, on the scheduler's thread, the job's status about once a second.
  std::function<void(const proto::StatusReport&)> on_report;
  // Tells the job from all others, unless the state file has an id for it already.
  uint64_t job = NewJobId();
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

  void SaveAndSend(SchedulerCore& core);

  Listener listener_;
  std::optional<proto::SchedulerState> earlier_state_;
  const SchedulerOptions options_;
  Wakeup stop_;
};

}  // namespace kvtrain

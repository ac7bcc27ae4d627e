#include "tools/launch/run_job.h"

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>

#include "kvstore/base/ticker.h"
#include "tools/cli/console.h"
#include "tools/launch/process_slots.h"
#include "tools/launch/supervisor.h"

namespace kvtrain {
namespace {

constexpr Duration kMaxEventWait = std::chrono::milliseconds(100);
constexpr Duration kAgentHeartbeatInterval = std::chrono::seconds(1);
// A longer gap between two turns of the loop means that the launcher itself was paused.
constexpr Duration kMaxLoopGap = std::chrono::seconds(1);
// Signals that are closer together than this count as one.
constexpr Duration kSignalDebounce = std::chrono::milliseconds(50);

// The launcher's event loop. It drives a Supervisor, and stops the job on a signal.
class LauncherLoop {
 public:
  LauncherLoop(const LaunchOptions& options, const JobFolderLock& folder_lock, int& restarts_left,
               proto::ScaleRequest& size, std::unique_ptr<ProcessGroup> group)
      : timeout_(options.timeout),
        slots_(options, folder_lock, std::move(group)),
        supervisor_(options, slots_, restarts_left, size) {}

  JobOutcome Run() {
    WaitUntil(kNever, [this] {
      supervisor_.Step();
      return supervisor_.IsOver();
    });
    if (interruption_ != 0 && supervisor_.status().ok()) LetWorkersSave();
    supervisor_.Disconnect();
    // One failure soon brings down other processes, and any of them may be seen to exit first.
    WaitUntil(Clock::now() + kExitGrace, [this] {
      supervisor_.NoteExits();
      return supervisor_.stopping() || slots_.group().running() == 0 ||
             supervisor_.knows_root_cause();
    });
    slots_.EndAll();
    // A signal that came meanwhile must keep the job from being started again.
    TakeSignal();
    return {supervisor_.status(), interruption_, supervisor_.trained()};
  }

 private:
  // A signal ends the wait too: the first one while the job runs, and the second while it stops.
  template <typename Done>
  void WaitUntil(Time deadline, Done done) {
    const auto interrupted = [this] {
      return supervisor_.stopping() ? stop_requests_ > 1 : interruption_ != 0;
    };
    while (!done() && !interrupted() && Clock::now() < deadline) WaitForEvent(deadline);
  }

  void WaitForEvent(Time deadline) {
    slots_.group().ProcessEvents(std::min(deadline, Clock::now() + kMaxEventWait),
                                 supervisor_.PollItems());
    TakeSignal();
    const Time now = Clock::now();
    if (now - std::exchange(last_woken_, now) > kMaxLoopGap) supervisor_.RestartTimeouts(now);
    if (!agent_heartbeats_.IsDue(now)) return;
    for (const ProcessSlot& slot : slots_) {
      if (slot.process) slot.process->SendHeartbeat();
    }
  }

  // A terminal that closes sends SIGHUP twice, and `timeout` repeats its signal at once. Neither
  // means that the workers' save should be cut short.
  void TakeSignal() {
    const int signal = slots_.group().TakeInterruption();
    if (interruption_ == 0) interruption_ = signal;
    const Time now = Clock::now();
    if (signal == 0 || signal == SIGHUP || now - last_stop_request_ < kSignalDebounce) return;
    ++stop_requests_;
    last_stop_request_ = now;
  }

  // A save needs all workers, so it is waited for only if all of them handle SIGTERM. A replacement
  // that has not set its handler yet is not waited for, and gets the signal once it has.
  void LetWorkersSave() {
    supervisor_.StopWorkers();
    const auto is_saving = [](const ProcessSlot& slot) {
      return slot.asked_to_stop && slot.state == ProcessSlot::kRunning &&
             slot.process->handles_sigterm();
    };
    const auto cannot_save = [](const ProcessSlot& slot) {
      return slot.asked_to_stop && !slot.is_replacement && !slot.dismissed && !slot.is_leaving &&
             !slot.process->handles_sigterm();
    };
    const auto saving = [&] {
      return slots_.Count(is_saving) > 0 && slots_.Count(cannot_save) == 0;
    };
    if (interruption_ == SIGINT && saving()) {
      PrintWarning("letting the workers save; a second Ctrl-C ends them at once");
    }
    WaitUntil(kNever, [&] {
      supervisor_.Step();
      return !saving() || Clock::now() - supervisor_.last_progress() >= timeout_;
    });
    if (stop_requests_ < 2 && saving()) {
      PrintWarning("ending the workers, which have made no progress for " + InSeconds(timeout_));
    }
  }

  const Duration timeout_;
  ProcessSlots slots_;
  Supervisor supervisor_;
  Ticker agent_heartbeats_{kAgentHeartbeatInterval, Time()};
  Time last_woken_ = Clock::now();
  // The first signal that arrived, or 0.
  int interruption_ = 0;
  // How many signals a person may have sent, and when the last of them arrived.
  int stop_requests_ = 0;
  Time last_stop_request_;
};

}  // namespace

JobOutcome RunJobOnce(const LaunchOptions& options, const JobFolderLock& folder_lock,
                      int& restarts_left, proto::ScaleRequest& size) {
  absl::StatusOr<std::unique_ptr<ProcessGroup>> group = ProcessGroup::Create();
  if (!group.ok()) return {group.status()};
  return LauncherLoop(options, folder_lock, restarts_left, size, *std::move(group)).Run();
}

}  // namespace kvtrain

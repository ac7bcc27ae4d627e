#include "scheduler/scheduler.h"

#include <array>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/base/ticker.h"
#include "kvstore/blob/blob.h"
#include "kvstore/membership/member.h"
#include "scheduler/state_file.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<Scheduler>> Scheduler::Open(Network& network,
                                                           SchedulerOptions options) {
  KVTRAIN_TRY(CheckJobShape(options.shape));
  if (!options.shape.resilient()) options.state_file.clear();
  KVTRAIN_ASSIGN(Listener listener, Listener::Open(network.control, options.listen));
  std::unique_ptr<Scheduler> scheduler(new Scheduler(std::move(listener), options));
  if (!options.state_file.empty()) {
    KVTRAIN_ASSIGN(scheduler->restored_state_, ReadStateFile(options.state_file, options.shape));
  }
  return scheduler;
}

Scheduler::Scheduler(Listener listener, SchedulerOptions options)
    : listener_(std::move(listener)), options_(std::move(options)) {}

uint64_t Scheduler::job() const {
  const uint64_t earlier = restored_state_ ? restored_state_->membership().job() : 0;
  return earlier != 0 ? earlier : options_.job;
}

absl::Status Scheduler::Run() {
  proto::Node self = DescribeSelf(proto::ROLE_SCHEDULER, 0);
  self.set_address(address());
  SchedulerCore core(options_.shape, options_.timeout, self, Clock::now());
  if (restored_state_) core.Restore(*restored_state_, Clock::now());
  core.SetJob(job());
  if (options_.prefers_newcomers) core.PreferNewcomers();

  Ticker warnings(StartReportInterval(options_.timeout), Clock::now());
  Ticker reports(kReportInterval, Time());
  std::string reported;
  std::array items = {listener_.PollItem(), stop_.PollItem()};
  while (!core.outcome()) {
    Poll(items, core.NextTick());
    const Time now = Clock::now();
    if (const auto received = listener_.Receive()) {
      core.OnMessage(received->route, received->message, now);
    }
    if (IsReadable(items[1])) {
      stop_.Clear();
      core.Fail("the job was stopped", now);
    }
    core.Tick(now);
    KVTRAIN_TRY(SaveAndSend(core));

    if (options_.on_report && reports.IsDue(now)) options_.on_report(core.Report());
    if (!warnings.IsDue(now)) continue;
    const std::string awaited = core.Awaited();
    if (!awaited.empty() && awaited != reported) options_.on_warning("waiting for " + awaited);
    reported = awaited;
  }
  if (!options_.state_file.empty()) blob::Remove(options_.state_file).IgnoreError();
  return *core.outcome();
}

absl::Status Scheduler::SaveAndSend(SchedulerCore& core) {
  KVTRAIN_TRY(options_.may_act());
  const std::optional<proto::SchedulerState> state = core.TakeUnsaved();
  if (state && !options_.state_file.empty()) {
    const absl::Status saved = WriteStateFile(options_.state_file, *state);
    KVTRAIN_TRY(options_.may_act());
    // The job can go on without the file. But a stale file must go, or a restarted scheduler would
    // reuse epochs.
    if (!saved.ok()) {
      blob::Remove(options_.state_file).IgnoreError();
      options_.on_warning(
          absl::StrCat(saved.message(), "; the job will not survive the loss of its scheduler"));
    }
  }
  for (const RoutedMessage& out : core.TakeOutgoing()) listener_.Send(out.route, out.message);
  return absl::OkStatus();
}

}  // namespace kvtrain

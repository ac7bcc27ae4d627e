#include "scheduler/scheduler.h"

#include <array>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/membership/member.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<Scheduler>> Scheduler::Open(Network& network,
                                                           const SchedulerOptions& options) {
  KVTRAIN_TRY(CheckJobShape(options.shape));
  KVTRAIN_ASSIGN(Listener listener, Listener::Open(network.control, options.listen));
  return std::unique_ptr<Scheduler>(new Scheduler(std::move(listener), options));
}

Scheduler::Scheduler(Listener listener, SchedulerOptions options)
    : listener_(std::move(listener)), options_(std::move(options)) {}

absl::Status Scheduler::Run() {
  proto::Node self = DescribeSelf(proto::ROLE_SCHEDULER, 0);
  self.set_address(address());
  SchedulerCore core(options_.shape, options_.timeout, self, Clock::now());

  const Duration report_interval = StartReportInterval(options_.timeout);
  Time next_report = Clock::now() + report_interval;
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
    for (const auto& [route, message] : core.TakeOutgoing()) listener_.Send(route, message);

    if (now < next_report) continue;
    next_report = now + report_interval;
    const std::string awaited = core.Awaited();
    if (!awaited.empty() && awaited != reported) options_.on_warning("waiting for " + awaited);
    reported = awaited;
  }
  return *core.outcome();
}

}  // namespace kvtrain

#include "kvstore/membership/member.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <utility>

#include "kvstore/base/interruptible_wait.h"
#include "kvstore/base/random_id.h"
#include "kvstore/base/status.h"
#include "kvstore/transport/address.h"

namespace kvtrain {
namespace {

// The limit of the send queue, since stale heartbeats are of no use.
constexpr int kQueuedHeartbeats = 8;

}  // namespace

proto::Node DescribeSelf(proto::Role role, std::optional<int> rank) {
  proto::Node node;
  node.set_role(role);
  if (rank) node.set_rank(*rank);
  node.set_incarnation(RandomId());
  node.set_host(HostName());
  node.set_pid(getpid());
  return node;
}

Duration StartReportInterval(Duration timeout) {
  return std::min<Duration>(timeout / 3, std::chrono::seconds(10));
}

uint64_t ResidentMemory() {
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

Member::Member(Network& network, MemberConfig config)
    : report_interval_(StartReportInterval(config.timeout)),
      scheduler_(network.control, config.scheduler, kQueuedHeartbeats),
      core_(std::move(config), Clock::now()),
      thread_([this] { Run(); }) {}

Member::~Member() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wakeup_.Signal();
  thread_.join();
}

absl::StatusOr<Assignment> Member::AwaitStart(const WarningHandler& on_delay,
                                              const InterruptCheck& check_interrupt) {
  std::unique_lock lock(mutex_);
  std::string reported;
  const auto decided = [this] { return core_.assignment() || core_.outcome(); };
  while (!decided()) {
    KVTRAIN_TRY(InterruptibleWait(changed_, lock, check_interrupt, decided,
                                  Clock::now() + report_interval_));
    if (decided() || core_.awaited() == reported) continue;
    reported = core_.awaited();
    lock.unlock();
    on_delay("waiting for " + reported);
    lock.lock();
  }
  if (core_.outcome() && !core_.outcome()->ok()) return *core_.outcome();
  if (!core_.assignment()) return absl::AbortedError("the job has already finished");
  return *core_.assignment();
}

void Member::SetStep(uint64_t step) {
  uint64_t highest = step_.load(std::memory_order_relaxed);
  while (highest < step && !step_.compare_exchange_weak(highest, step, std::memory_order_relaxed)) {
  }
}

void Member::SetStage(proto::Stage stage) {
  const std::lock_guard lock(mutex_);
  core_.SetStage(stage, Clock::now());
  wakeup_.Signal();
}

void Member::SetNodeStats(proto::NodeStats node_stats) {
  const std::lock_guard lock(mutex_);
  core_.SetNodeStats(std::move(node_stats));
}

void Member::SetReplicaReport(size_t queue, ReplicaReport report) {
  const std::lock_guard lock(mutex_);
  core_.SetReplicaReport(queue, std::move(report), Clock::now());
  wakeup_.Signal();
}

proto::Membership Member::TakeMembership() {
  const std::lock_guard lock(mutex_);
  membership_changed_.Clear();
  const std::optional<Assignment>& assignment = core_.assignment();
  return assignment ? assignment->membership : proto::Membership();
}

void Member::Leave(bool ends) {
  const std::lock_guard lock(mutex_);
  core_.Leave(Clock::now());
  if (ends) core_.End(absl::OkStatus(), Clock::now());
  wakeup_.Signal();
}

void Member::End(const absl::Status& status) {
  const std::lock_guard lock(mutex_);
  core_.End(status, Clock::now());
  wakeup_.Signal();
}

absl::Status Member::AwaitOutcome(const InterruptCheck& check_interrupt) {
  std::unique_lock lock(mutex_);
  KVTRAIN_TRY(InterruptibleWait(changed_, lock, check_interrupt,
                                [this] { return core_.outcome().has_value(); }));
  return *core_.outcome();
}

void Member::Run() {
  std::array items = {scheduler_.PollItem(), wakeup_.PollItem()};
  std::unique_lock lock(mutex_);
  for (uint64_t epoch = 0; !stopping_;) {
    while (auto message = scheduler_.Receive()) core_.OnMessage(*message, Clock::now());
    if (const std::optional<Assignment>& now = core_.assignment()) {
      const uint64_t before = std::exchange(epoch, now->membership.epoch());
      if (before != 0 && before != epoch) membership_changed_.Signal();
    }
    job_progress_ = core_.job_progress().any;
    server_progress_ = core_.job_progress().servers;
    core_.SetProgress(progress_.load(std::memory_order_relaxed));
    const bool is_connected = core_.is_connected();
    core_.SetStep(step_.load(std::memory_order_relaxed));
    const std::optional<Message> heartbeat = core_.Tick(Clock::now());
    if (heartbeat && !is_connected) scheduler_.Refresh();
    if (heartbeat) scheduler_.Send(*heartbeat);
    changed_.notify_all();
    if (core_.outcome()) return concluded_.Signal();

    const Time deadline = core_.NextTick();
    lock.unlock();
    Poll(items, deadline);
    wakeup_.Clear();
    lock.lock();
  }
}

}  // namespace kvtrain

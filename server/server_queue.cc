#include "server/server_queue.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "kvstore/base/ticker.h"

namespace kvtrain {
namespace {

// A batch has several messages, since replies that leave together wake their worker only once. It
// is bounded, because workers are idle until it is done.
constexpr size_t kMessagesAtOnce = 16;
constexpr size_t kBytesAtOnce = 2 * kMessagesAtOnce * kBatchBytes;

}  // namespace

ServerQueue::ServerQueue(Network& network, Member& member, Listener& listener,
                         const Assignment& assignment, ServerResources resources)
    : member_(member),
      queue_(resources.queue),
      listener_(listener),
      core_(assignment, WithWakeup(std::move(resources)), Clock::now()),
      followers_(network, assignment) {
  backlog_thread_ = std::thread([this] { RunBacklog(); });
  thread_ = std::thread([this] { Run(); });
}

ServerQueue::~ServerQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wakeup_.Signal();
  thread_.join();
  core_.backlog().Close();
  backlog_thread_.join();
}

ServerResources ServerQueue::WithWakeup(ServerResources resources) {
  resources.wake = [this] { wakeup_.Signal(); };
  return resources;
}

void ServerQueue::OnMembership(const proto::Membership& membership) {
  const std::lock_guard lock(mutex_);
  membership_ = membership;
  wakeup_.Signal();
}

void ServerQueue::AddStats(proto::NodeStats& stats) const {
  stats.set_rows(stats.rows() + rows_);
  stats.set_bytes_sent(stats.bytes_sent() + bytes_sent_);
  stats.set_bytes_received(stats.bytes_received() + bytes_received_);
}

void ServerQueue::RunBacklog() {
  // A batch thread has its full share of a core, but does not preempt another thread when it wakes.
  const sched_param priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
  core_.backlog().RunUntilClosed();
}

void ServerQueue::Run() {
  Ticker row_counts(kReportInterval / 2, Time());
  std::vector<zmq::pollitem_t> items;
  while (core_.failure().ok()) {
    Send();
    if (std::optional<ReplicaReport> report = core_.TakeReplicaReport()) {
      member_.SetReplicaReport(queue_, *std::move(report));
    }
    member_.SetStep(core_.step());
    if (row_counts.IsDue(Clock::now())) rows_ = core_.rows();

    items = {wakeup_.PollItem(), listener_.PollItem(), listener_.SharedPollItem()};
    followers_.AddPollItems(items);
    Poll(items, std::min(core_.NextFlush(), row_counts.next()));
    followers_
        .Receive(std::span(items).subspan(3),
                 [&](size_t /*link*/, const absl::StatusOr<Message>& answer) {
                   if (answer.ok()) core_.OnReplicationReceipt(*answer, Clock::now());
                   return absl::OkStatus();
                 })
        .IgnoreError();
    if (IsReadable(items[0]) && !TakeNews()) return;
    Send();
    if (IsReadable(items[1]) || IsReadable(items[2])) Serve();
  }
  member_.End(core_.failure());
}

bool ServerQueue::TakeNews() {
  std::unique_lock lock(mutex_);
  wakeup_.Clear();
  if (stopping_) return false;
  const std::optional<proto::Membership> membership = std::exchange(membership_, std::nullopt);
  lock.unlock();
  if (membership) {
    core_.OnMembership(*membership, Clock::now());
    followers_.OnMembership(core_.assignment().membership);
  }
  core_.Work(Clock::now());
  return true;
}

void ServerQueue::Serve() {
  // Polling is a system call, so a busy queue does it only now and then; but its replies may wait
  // for receipts, which only a poll finds.
  const int turns = core_.has_followers() ? 1 : 8;
  bool more = true;
  for (int turn = 0; more && turn < turns; ++turn) {
    more = AcceptSome();
    Send();
    core_.Work(Clock::now());
    Send();
  }
}

bool ServerQueue::AcceptSome() {
  size_t bytes = 0;
  for (size_t count = 0; count < kMessagesAtOnce && bytes < kBytesAtOnce; ++count) {
    std::optional<RoutedMessage> next = listener_.Receive();
    if (!next) return false;
    const size_t size = next->message.WireBytes();
    bytes += size;
    bytes_received_ += size;
    if (next->message.header.replication().has_piece()) member_.ReportProgress();
    core_.Accept(*std::move(next), Clock::now());
  }
  return true;
}

void ServerQueue::Send() {
  for (const auto& [server, message] : core_.Flush(Clock::now())) {
    bytes_sent_ += message.WireBytes();
    followers_.Send(core_.assignment().LinkTo(server, queue_), message,
                    message.header.replication().probe() != 0 && core_.IsSilent(server));
  }
  for (const RoutedMessage& reply : core_.TakeReplies()) {
    bytes_sent_ += reply.message.WireBytes();
    listener_.Send(reply.route, reply.message);
  }
}

}  // namespace kvtrain

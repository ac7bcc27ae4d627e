#include "kvstore/client/client_driver.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/interruptible_wait.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// Enough for most models' steps, so that submitting allocates nothing.
constexpr size_t kUsualSubmissions = 1024;
// A longer gap between two turns means that the process was suspended, since the thread wakes every
// half second while anything is open.
constexpr Duration kPause = std::chrono::seconds(2);
// Enough to copy to and from the kernel all that the driver's one thread can encrypt and decode.
constexpr size_t kMaxIoThreads = 4;

}  // namespace

ClientDriver::ClientDriver(const Options& options, Member& member, const Assignment& assignment)
    : member_(member),
      check_interrupt_(options.check_interrupt),
      core_(assignment, options.byte_budget, *options.timeout),
      servers_(*options.network, assignment) {
  options.network->data.SetIoThreads(
      std::min(assignment.servers() * assignment.queues(), kMaxIoThreads));
  submitted_.reserve(kUsualSubmissions);
  taken_.reserve(kUsualSubmissions);
  thread_ = std::thread([this] { Run(); });
}

ClientDriver::~ClientDriver() {
  Stop(absl::CancelledError("the store was destroyed"));
  thread_.join();
}

template <typename Predicate>
void ClientDriver::Await(std::unique_lock<std::mutex>& lock, Predicate ready) {
  if (ready()) return;
  if (holds_ > 0) wakeup_.Signal();
  if (waiters_++ == 0) waiting_since_ = Clock::now();
  const absl::Status interruption = InterruptibleWait(progress_, lock, check_interrupt_,
                                                      [&] { return ready() || !failure_.ok(); });
  --waiters_;
  if (interruption.ok()) return;
  member_.End(interruption);
  Stop(lock, interruption);
}

absl::Status ClientDriver::Submit(const std::shared_ptr<Operation>& operation) {
  std::unique_lock lock(mutex_);
  Key* key = operation->key;
  Await(lock, [key] { return key == nullptr || key->open_operations < kMaxOpenOperations; });
  if (!failure_.ok()) return failure_;
  if (key != nullptr) ++key->open_operations;
  submitted_.push_back(operation);
  const bool first = submitted_.size() == 1 && (holds_ == 0 || waiters_ > 0);
  lock.unlock();
  if (first) wakeup_.Signal();
  return absl::OkStatus();
}

absl::Status ClientDriver::Wait(const Operation& operation) {
  std::unique_lock lock(mutex_);
  Await(lock, [&] { return operation.done; });
  if (!operation.done) return failure_;
  std::erase_if(failed_pushes_, [&](const auto& push) { return push.get() == &operation; });
  if (!operation.status.ok()) return operation.status;
  if (operation.action == proto::Request::LEAVE && !failed_pushes_.empty()) {
    detached_error_.Update(failed_pushes_.front()->status);
  }
  return std::exchange(detached_error_, absl::OkStatus());
}

std::optional<std::string> ClientDriver::AwaitSaveRequest(const Operation& join,
                                                          const std::string& answered) {
  std::unique_lock lock(mutex_);
  Await(lock, [&] { return join.done || (!save_request_.empty() && save_request_ != answered); });
  return join.done || !failure_.ok() ? std::nullopt : std::optional(save_request_);
}

void ClientDriver::Abandon(const Operation& operation) {
  std::unique_lock lock(mutex_);
  Await(lock, [&] { return operation.done; });
  std::erase_if(failed_pushes_, [&](const auto& push) { return push.get() == &operation; });
  if (operation.done) detached_error_.Update(operation.status);
}

void ClientDriver::OnLoad() {
  const std::lock_guard lock(mutex_);
  loaded_ = true;
}

void ClientDriver::Hold() {
  const std::lock_guard lock(mutex_);
  ++holds_;
}

void ClientDriver::Release() {
  const std::lock_guard lock(mutex_);
  if (--holds_ == 0) wakeup_.Signal();
}

bool ClientDriver::IsOver(const Operation& operation) {
  const std::lock_guard lock(mutex_);
  return operation.done || !failure_.ok();
}

void ClientDriver::Stop(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  Stop(lock, reason);
}

void ClientDriver::Stop(std::unique_lock<std::mutex>& lock, const absl::Status& reason) {
  stop_reason_.Update(reason);
  wakeup_.Signal();
  progress_.wait(lock, [this] { return !failure_.ok(); });
}

absl::Status ClientDriver::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Stats ClientDriver::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void ClientDriver::Run() {
  std::vector<zmq::pollitem_t> items;
  absl::Status status;
  while (status.ok()) status = Turn(items);

  const std::lock_guard lock(mutex_);
  // If a stop was requested, the caller has reported the scheduler why.
  if (stop_reason_.ok()) {
    const bool lost_server = absl::IsDeadlineExceeded(status) && core_.AwaitsSilentServer();
    member_.End(lost_server ? absl::UnavailableError(status.message()) : status);
  }
  failure_ = status;
  progress_.notify_all();
}

absl::Status ClientDriver::Turn(std::vector<zmq::pollitem_t>& items) {
  items = {wakeup_.PollItem(), member_.OutcomeItem(), member_.ChangeItem()};
  servers_.AddPollItems(items);
  Poll(items, std::min(core_.NextFlush(), reports_.next()));
  if (IsReadable(items[0])) wakeup_.Clear();
  if (IsReadable(items[1])) {
    const absl::Status outcome = member_.AwaitOutcome();
    return outcome.ok() ? absl::AbortedError("the job has finished") : outcome;
  }

  const Time now = Clock::now();
  KVTRAIN_TRY(servers_.Receive(std::span(items).subspan(3), [&](size_t link, auto& message) {
    core_.SetSharesMemory(link, servers_.SharesMemory(link));
    return core_.OnMessage(link, message, now);
  }));
  if (IsReadable(items[2])) {
    const proto::Membership membership = member_.TakeMembership();
    core_.OnMembership(membership, now);
    servers_.OnMembership(membership);
  }
  KVTRAIN_TRY(ExchangeWithCallers(now));
  for (std::shared_ptr<Operation>& operation : taken_) core_.Submit(std::move(operation));
  taken_.clear();
  ShareProgress();

  for (const auto& [link, message] : core_.Flush(now)) {
    servers_.Send(link, message, message.header.requests().audit() && core_.IsSilent(link));
  }
  // An operation with nothing to send completes at once.
  if (!core_.completed().empty()) wakeup_.Signal();
  if (reports_.IsDue(now)) Report();
  return absl::OkStatus();
}

void ClientDriver::ShareProgress() {
  member_.SetStep(core_.step());
  if (std::exchange(shared_progress_, core_.progress()) != core_.progress()) {
    member_.ReportProgress();
  }
  if (std::exchange(shared_stage_, core_.stage()) != core_.stage()) member_.SetStage(core_.stage());
}

void ClientDriver::Report() {
  const Stats stats = core_.stats();
  proto::NodeStats node_stats;
  node_stats.set_memory_bytes(ResidentMemory());
  node_stats.set_bytes_sent(stats.bytes_pushed);
  node_stats.set_bytes_received(stats.bytes_pulled);
  node_stats.set_retries(stats.retries);
  node_stats.set_stall(core_.Stall());
  member_.SetNodeStats(std::move(node_stats));
}

absl::Status ClientDriver::ExchangeWithCallers(Time now) {
  std::unique_lock lock(mutex_);
  if (!stop_reason_.ok()) return stop_reason_;
  if (holds_ == 0 || waiters_ > 0) submitted_.swap(taken_);
  if (std::exchange(loaded_, false)) core_.OnLoad();
  stats_ = core_.stats();

  const bool progressed = !core_.completed().empty() || save_request_ != core_.save_request();
  save_request_ = core_.save_request();
  for (const std::shared_ptr<Operation>& operation : core_.completed()) {
    operation->done = true;
    if (operation->key != nullptr) --operation->key->open_operations;
    if (operation->detached) {
      detached_error_.Update(operation->status);
    } else if (operation->push && !operation->status.ok()) {
      failed_pushes_.push_back(operation);
    }
  }
  // Under the lock, so that a caller who wakes finds its operation free to reuse.
  core_.completed().clear();

  // Time that this process spent suspended does not count towards a timeout.
  if (now - std::exchange(last_turn_, now) > kPause) waiting_since_ = now;
  if (waiters_ > 0) KVTRAIN_TRY(core_.CheckWait(waiting_since_, now, member_.job_progress()));
  lock.unlock();
  if (progressed) progress_.notify_all();
  return absl::OkStatus();
}

}  // namespace kvtrain

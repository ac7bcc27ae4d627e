#include "tests/sim/process.h"

#include <algorithm>
#include <string>

#include "kvstore/membership/copies.h"
#include "tests/sim/auditor.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

using namespace std::chrono_literals;

MemberConfig ConfigOf(size_t number, proto::Role role, size_t rank, uint32_t threads) {
  MemberConfig config{.scheduler = "scheduler", .timeout = kTimeout};
  config.node.set_role(role);
  config.node.set_rank(rank);
  config.node.set_incarnation(number);
  config.node.set_pid(number);
  config.node.set_threads(threads);
  config.node.set_host(std::to_string(rank % 3));
  return config;
}

}  // namespace

void Process::Deliver(FaultyNetwork::Delivery delivery) {
  if (alive_) inbox_.push_back(std::move(delivery));
}

Time Process::NextTurn() const {
  if (!alive_) return kNever;
  return std::max(frozen_until_, inbox_.empty() ? next_step_ : Time());
}

void Process::TakeTurn() {
  for (; !inbox_.empty(); inbox_.pop_front()) {
    ASSERT_OK(inbox_.front().message);
    OnMessage(inbox_.front().from, inbox_.front().queue, *inbox_.front().message);
  }
  next_step_ = Step();
}

void Process::Send(size_t to, const Message& message, size_t queue) {
  world_.network.Send(number_, to, message, world_.now, queue);
}

SchedulerProcess::SchedulerProcess(World& world, const JobShape& shape,
                                   std::optional<proto::SchedulerState>& disk)
    : Process(world, kScheduler), core_(shape, kTimeout, {}, world.now), disk_(disk) {
  if (disk) core_.Restore(*disk, world.now);
}

void SchedulerProcess::Crash() {
  Process::Crash();
  if (!unsynced_) return;
  if (world_.Chance(3)) return Sync();
  ++world_.tally["lost writes"];
}

void SchedulerProcess::Sync() {
  disk_ = std::exchange(unsynced_, std::nullopt);
  // One sync may cover several epochs, and a message has the one in which it was written.
  for (const RoutedMessage& each : unsent_) {
    const proto::Membership& announced = each.message.header.job().membership();
    if (announced.epoch() > world_.auditor.epoch()) world_.auditor.OnDecision(announced);
  }
  world_.auditor.OnDecision(disk_->membership());
}

void SchedulerProcess::OnMessage(size_t from, size_t /*queue*/, const Message& message) {
  core_.OnMessage(std::to_string(from), message, world_.now);
}

Time SchedulerProcess::Step() {
  if (unsynced_ && world_.now < synced_at_) return synced_at_;
  if (unsynced_) Sync();
  for (const auto& [route, message, shared] : unsent_) Send(std::stoul(route), message);
  core_.Tick(world_.now);
  unsynced_ = core_.TakeUnsaved();
  unsent_ = core_.TakeOutgoing();
  if (unsynced_) return synced_at_ = world_.now + world_.UpTo(50ms);
  return unsent_.empty() ? core_.NextTick() : world_.now;
}

NodeProcess::NodeProcess(World& world, size_t number, proto::Role role, size_t rank)
    : Process(world, number),
      member_(ConfigOf(number, role, rank, world.server_threads), world.now + world.UpTo(300ms)),
      role_(role),
      rank_(rank) {}

void NodeProcess::OnMessage(size_t from, size_t queue, const Message& message) {
  if (outcome()) return;
  const std::optional<Assignment>& assignment = member_.assignment();
  if (from != kScheduler) return assignment ? OnData(from, queue, message) : void();
  const uint64_t before = assignment ? assignment->membership.epoch() : 0;
  member_.OnMessage(message, world_.now);
  if (assignment && assignment->membership.epoch() != before) OnAssignment(*assignment);
}

Time NodeProcess::Step() {
  const Time next = member_.assignment() && !outcome() ? StepData() : kNever;
  if (const auto heartbeat = member_.Tick(world_.now)) Send(kScheduler, *heartbeat);
  return std::min(next, member_.NextTick());
}

void NodeProcess::Leave() {
  leaving_ = true;
  member_.Leave(world_.now);
}

void NodeProcess::SendToServer(size_t server, size_t queue, const Message& message) {
  Send(member_.assignment()->ServerIncarnation(server), message, queue);
}

const ServerCore* ServerProcess::CoreOf(uint32_t partition) const {
  if (cores_.empty() || partition >= cores_.front().assignment().partitions()) return nullptr;
  return &cores_[cores_.front().assignment().QueueOf(partition)];
}

const Partition* ServerProcess::Find(uint32_t partition) const {
  const ServerCore* core = CoreOf(partition);
  return core == nullptr ? nullptr : core->Find(partition);
}

bool ServerProcess::Lags(uint32_t partition) const {
  const Partition* copy = Find(partition);
  return copy != nullptr && !copy->is_primary() && CoreOf(partition)->Lags(partition);
}

void ServerProcess::OnAssignment(const Assignment& assignment) {
  for (uint32_t partition = 0; partition < assignment.partitions(); ++partition) {
    if (assignment.PlacementOf(partition).primary() == rank() && Lags(partition)) {
      ++world_.tally["takeovers with a backlog"];
    }
  }
  for (ServerCore& core : cores_) core.OnMembership(assignment.membership, world_.now);
  if (cores_.empty()) {
    const bool lags = !world_.Chance(3);
    ServerResources resources{.piece_bytes = size_t{1024} << world_.random.Below(8),
                              .backlog_bytes = lags ? size_t{4096} << random_.Below(8) : 0};
    if (workload_.make_checkpoint_runner)
      resources.run_checkpoint_op = workload_.make_checkpoint_runner();
    for (; resources.queue < assignment.queues(); ++resources.queue) {
      cores_.emplace_back(assignment, resources, world_.now);
    }
    if (cores_.size() > 1) ++world_.tally["servers with several queues"];
  }
  world_.auditor.OnServerMembership(*this);
}

void ServerProcess::OnData(size_t from, size_t queue, const Message& message) {
  ServerCore& core = cores_[queue];
  if (message.header.has_replication_receipt())
    return core.OnReplicationReceipt(message, world_.now);
  core.Accept({std::to_string(from), message}, world_.now);
  core.Work(world_.now);
  world_.auditor.OnPartsTaken(*this, message);
}

Time ServerProcess::StepData() {
  Time next = kNever;
  for (size_t queue = 0; queue < cores_.size(); ++queue) next = std::min(next, StepQueue(queue));
  return next;
}

Time ServerProcess::StepQueue(size_t queue) {
  ServerCore& core = cores_[queue];
  Backlog& backlog = core.backlog();
  // A backlog mostly lags, but a rebuild should not take all the job's time.
  const bool rebuilds = std::ranges::any_of(core.assignment().membership.placements(),
                                            [&](auto& each) { return IsLearner(rank(), each); });
  if (random_.Below(rebuilds ? 4 : 40) == 0) backlog.RunThrough(backlog.done() + random_.Below(16));
  if (const absl::Status failure = core.failure(); !failure.ok()) {
    // A server that the job has given up may get to a LOAD whose checkpoint has been pruned since.
    EXPECT_TRUE(workload_.make_checkpoint_runner && !world_.auditor.IsInJob(*this)) << failure;
    member_.End(failure, world_.now);
  }
  for (const auto& [server, message] : core.Flush(world_.now)) SendToServer(server, queue, message);
  for (const auto& [route, message, shared] : core.TakeReplies()) {
    // A receipt may be for a worker that has since been replaced.
    if (route.empty()) continue;
    world_.auditor.OnReplies(*this, std::stoul(route), message);
    Send(std::stoul(route), message, queue);
  }
  if (auto report = core.TakeReplicaReport()) {
    member_.SetReplicaReport(queue, *std::move(report), world_.now);
  }
  return std::min(core.NextFlush(),
                  rebuilds && backlog.done() < backlog.added() ? world_.now + 50ms : kNever);
}

WorkerProcess::WorkerProcess(World& world, size_t number, size_t rank, const Workload& workload)
    : NodeProcess(world, number, proto::ROLE_WORKER, rank),
      workload_(workload),
      pace_(1 + (world.random.Below(30'000'000) >> world.random.Below(8))) {}

void WorkerProcess::OnAssignment(const Assignment& assignment) {
  if (client_) return client_->OnMembership(assignment.membership, world_.now);
  catalog_.emplace(workload_.mode, workload_.options, assignment);
  client_.emplace(assignment, workload_.options.byte_budget, kTimeout);
  OnStart(assignment);
}

void WorkerProcess::OnData(size_t from, size_t queue, const Message& message) {
  const auto& servers = member_.assignment()->membership.server_incarnations();
  const auto server = std::find(servers.begin(), servers.end(), from);
  // A real worker has closed its connection to a server that has left the job.
  if (server == servers.end()) return;
  const size_t link = member_.assignment()->LinkTo(server - servers.begin(), queue);
  const absl::Status taken = client_->OnMessage(link, message, world_.now);
  if (!taken.ok()) member_.End(taken, world_.now);
}

Time WorkerProcess::StepData() {
  MakeCalls();
  const size_t queues = member_.assignment()->queues();
  for (const auto& [link, message] : client_->Flush(world_.now)) {
    world_.auditor.OnRequests(message);
    SendToServer(link / queues, link % queues, message);
  }
  const Time next_call = OnCompleted(std::exchange(client_->completed(), {}));
  EXPECT_OK(client_->CheckWait(next_call_, world_.now));
  if (const uint64_t retries = client_->stats().retries; retries > retries_) {
    world_.tally["retries"] += retries - std::exchange(retries_, retries);
  }
  return std::min(client_->NextFlush(), next_call);
}

void ScriptedWorker::OnStart(const Assignment& assignment) {
  workload_.write_script(rank(), assignment.is_late(), script_);
}

void ScriptedWorker::MakeCalls() {
  if (waiting_ || closing_ || world_.now < next_call_) return;
  if (script_.calls.empty() && script_.withdraws) {
    closing_ = true;
    return Leave();
  }
  if (script_.calls.empty()) script_.Control(proto::Request::LEAVE);
  const Call call = std::move(script_.calls.front());
  script_.calls.pop_front();
  const std::shared_ptr<Operation> operation = Must(call.start(*catalog_));
  open_[operation.get()] = call.check;
  waiting_ = call.waits;
  closing_ = operation->action == proto::Request::LEAVE;
  next_call_ = world_.now + world_.UpTo(pace_);
  client_->Submit(operation);
}

Time ScriptedWorker::OnCompleted(const std::vector<std::shared_ptr<Operation>>& operations) {
  for (const auto& operation : operations) {
    EXPECT_OK(operation->status);
    if (const auto check = open_.extract(operation.get()).mapped()) check(*operation);
  }
  if (open_.empty()) waiting_ = false;
  if (closing_ && !waiting_) member_.End(absl::OkStatus(), world_.now);
  return waiting_ || closing_ ? kNever : next_call_;
}

}  // namespace kvtrain::sim

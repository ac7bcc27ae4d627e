#include "server/server.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/base/ticker.h"
#include "kvstore/membership/copies.h"
#include "kvstore/transport/address.h"
#include "server/checkpoint/checkpoint_ops.h"
#include "server/server_queue.h"
#include "server/storage/disk/disk.h"
#include "server/storage/disk/thread_pool.h"

namespace kvtrain {
namespace {

// Of one queue. A backup works this off before it takes over, within a fraction of a second.
constexpr size_t kBacklogBytes = 4 << 20;
// Each holds the order of one partition's rows, and the parts of an upload.
constexpr size_t kMaxCheckpointWriters = 4;
constexpr Duration kLeaveCheckInterval = std::chrono::milliseconds(100);

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Open(Network& network,
                                                     const ServerOptions& options) {
  if (!IsInProcess(options.scheduler)) KVTRAIN_TRY(HostPort::Parse(options.scheduler).status());
  auto budget = std::make_shared<MemoryBudget>(options.limits.memory);
  std::shared_ptr<Disk> disk;
  if (!options.limits.disk.empty()) {
    KVTRAIN_ASSIGN(disk, Disk::Open(options.limits.disk, budget));
  }
  const size_t threads = std::clamp<size_t>(options.limits.threads, 1, kMaxQueues);
  network.data.SetIoThreads(threads);
  KVTRAIN_ASSIGN(Listener listener, Listener::Open(network.data, options.listen));
  MemberConfig config{.node = DescribeSelf(proto::ROLE_SERVER, options.rank),
                      .scheduler = options.scheduler,
                      .timeout = options.timeout};
  config.node.set_threads(threads);
  config.node.set_address(Advertised(listener.address(), options.advertise));
  return std::unique_ptr<Server>(new Server(network, std::move(listener), std::move(config),
                                            options, std::move(budget), std::move(disk)));
}

Server::Server(Network& network, Listener listener, MemberConfig config, ServerOptions options,
               std::shared_ptr<MemoryBudget> budget, std::shared_ptr<Disk> disk)
    : network_(network),
      listener_(std::move(listener)),
      self_(config.node),
      member_(network, std::move(config)),
      options_(std::move(options)),
      budget_(std::move(budget)),
      disk_(std::move(disk)) {}

absl::Status Server::Run() {
  const absl::StatusOr<Assignment> assignment = member_.AwaitStart(options_.on_warning);
  if (assignment.ok()) Serve(*assignment);
  return member_.AwaitOutcome();
}

void Server::Serve(const Assignment& assignment) {
  std::atomic<bool> stopped = false;
  ThreadPool writers(std::min(assignment.queues(), kMaxCheckpointWriters));
  const absl::Cleanup skip_writes = [&] { stopped = true; };
  const std::string name = absl::StrCat("server ", assignment.rank, " at ", self_.address());
  CheckpointOps checkpoints(name, [&](std::function<void()> write) {
    writers.Add([this, &stopped, write = std::move(write)] {
      const ProgressScope progress = member_.TrackProgress();
      if (!stopped) write();
    });
  });
  const auto run_checkpoint_op = [&](auto action, const auto& task, const auto& contents) {
    if (action == proto::Request::POLL_SAVE) return checkpoints.Run(action, task, contents);
    const ProgressScope progress = member_.TrackProgress();
    absl::StatusOr<std::string> result = checkpoints.Run(action, task, contents);
    NoteProgress();
    return result;
  };
  ServerResources resources{.budget = budget_,
                            .run_checkpoint_op = run_checkpoint_op,
                            .backlog_bytes = kBacklogBytes,
                            .arena = network_.data.arena(),
                            .disk = disk_};
  self_.set_rank(assignment.rank);
  Report({});

  std::vector<Listener> others = listener_.OpenOtherQueues(assignment.queues());
  std::deque<ServerQueue> queues;
  for (size_t queue = 0; queue < assignment.queues(); ++queue) {
    resources.queue = queue;
    queues.emplace_back(network_, member_, queue == 0 ? listener_ : others[queue - 1], assignment,
                        resources);
  }

  Ticker reports(kReportInterval, Clock::now());
  std::array items = {member_.OutcomeItem(), member_.ChangeItem()};
  proto::Membership membership = assignment.membership;
  uint64_t reported_epoch = membership.epoch();
  for (; !IsReadable(items[0]); Poll(items, Clock::now() + kLeaveCheckInterval)) {
    if (IsReadable(items[1])) {
      membership = member_.TakeMembership();
      for (ServerQueue& queue : queues) queue.OnMembership(membership);
    }
    CheckLeaving(membership);
    if (!reports.IsDue(Clock::now())) continue;
    checkpoints.ReleaseIdleMemory();
    // Right after a change, the queues may still hold copies that the membership has dropped.
    if (std::exchange(reported_epoch, membership.epoch()) == membership.epoch()) {
      MeasurePartitions(membership);
    }
    proto::NodeStats node_stats;
    for (const ServerQueue& queue : queues) queue.AddStats(node_stats);
    Report(std::move(node_stats));
  }
  if (disk_) disk_->Discard();
}

void Server::CheckLeaving(const proto::Membership& membership) {
  if (!options_.wants_to_leave()) return;
  self_.set_leaving(true);
  member_.Leave(/*ends=*/false);
  const auto is_moving_away = [rank = self_.rank()](const proto::Placement& each) {
    return HasCompleteCopy(rank, each) && (each.has_learner() || each.handover_since() != 0);
  };
  if (std::ranges::any_of(membership.placements(), is_moving_away)) options_.on_moving();
}

// The last figure stands while a copy is incomplete.
void Server::MeasurePartitions(const proto::Membership& membership) {
  uint64_t copies = 0;
  for (const proto::Placement& each : membership.placements()) {
    if (IsLearner(self_.rank(), each)) return;
    if (HasCompleteCopy(self_.rank(), each)) ++copies;
  }
  if (copies > 0) partition_bytes_ = budget_->used() / copies;
}

void Server::Report(proto::NodeStats node_stats) {
  node_stats.set_partition_bytes(partition_bytes_);
  if (!disk_) node_stats.set_memory_limit(options_.limits.memory.value_or(0));
  node_stats.set_memory_bytes(ResidentMemory());
  *self_.mutable_node_stats() = node_stats;
  member_.SetNodeStats(std::move(node_stats));
  self_.set_step(member_.step());
  if (options_.on_report) options_.on_report(self_);
}

}  // namespace kvtrain

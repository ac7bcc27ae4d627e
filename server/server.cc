#include "server/server.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/base/ticker.h"
#include "kvstore/membership/server_dialers.h"
#include "kvstore/transport/address.h"
#include "server/checkpoint/checkpoint_ops.h"
#include "server/server_core.h"
#include "server/thread_pool.h"

namespace kvtrain {
namespace {

constexpr size_t kMessagesAtOnce = 16;

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Open(Network& network,
                                                     const ServerOptions& options) {
  if (!IsInProcess(options.scheduler)) KVTRAIN_TRY(HostPort::Parse(options.scheduler).status());
  KVTRAIN_ASSIGN(Listener listener, Listener::Open(network.data, options.listen));
  MemberConfig config{.node = DescribeSelf(proto::ROLE_SERVER, options.rank),
                      .scheduler = options.scheduler,
                      .timeout = options.timeout};
  config.node.set_address(Advertised(listener.address(), options.advertise));
  return std::unique_ptr<Server>(
      new Server(network, std::move(listener), std::move(config), options));
}

Server::Server(Network& network, Listener listener, MemberConfig config, ServerOptions options)
    : network_(network),
      listener_(std::move(listener)),
      self_(config.node),
      member_(network, std::move(config)),
      options_(std::move(options)) {}

absl::Status Server::Run() {
  const absl::StatusOr<Assignment> assignment = member_.AwaitStart(options_.on_warning);
  if (!assignment.ok()) return member_.AwaitOutcome();
  const size_t threads =
      std::clamp<size_t>(DivideRoundingUp(assignment->partitions(), assignment->servers()), 1,
                         options_.limits.threads);
  ThreadPool pool(threads);
  const auto run_checkpoint_op = [this](auto action, const auto& task, const auto& contents) {
    const ProgressScope progress = member_.TrackProgress();
    absl::StatusOr<std::string> result = RunCheckpointOp(action, task, contents);
    NoteProgress();
    return result;
  };
  ServerCore core(*assignment,
                  {.memory = options_.limits.memory,
                   .threads = threads,
                   .run_together = [&pool](auto job) { pool.Run(job); },
                   .run_checkpoint_op = run_checkpoint_op,
                   .arena = network_.data.arena()},
                  Clock::now());
  ServerDialers followers(network_, assignment->membership);
  self_.set_rank(assignment->rank);

  Ticker reports(kReportInterval, Time());
  std::vector<zmq::pollitem_t> items;
  while (core.failure().ok()) {
    Send(core, followers);
    if (auto rebuilt = core.TakeRebuilt()) member_.SetRebuilt(*std::move(rebuilt));
    member_.SetStep(core.step());
    if (reports.IsDue(Clock::now())) Report(core);

    items = {member_.OutcomeItem(), member_.ChangeItem(), listener_.PollItem(),
             listener_.SharedPollItem()};
    followers.AddPollItems(items);
    Poll(items, std::min(core.NextFlush(), reports.next()));
    if (IsReadable(items[0])) return member_.AwaitOutcome();
    followers
        .Receive(std::span(items).subspan(4),
                 [&](size_t /*server*/, const absl::StatusOr<Message>& answer) {
                   if (answer.ok()) core.OnReplicationReceipt(*answer, Clock::now());
                   return absl::OkStatus();
                 })
        .IgnoreError();
    if (IsReadable(items[1])) {
      core.OnMembership(member_.TakeMembership(), Clock::now());
      followers.OnMembership(core.assignment().membership);
    }
    Send(core, followers);
    if (IsReadable(items[2]) || IsReadable(items[3])) Serve(core, followers, threads);
  }
  member_.End(core.failure());
  return member_.AwaitOutcome();
}

void Server::Serve(ServerCore& core, ServerDialers& followers, size_t threads) {
  // Polling is a system call, so a busy server does it only now and then; but its replies may wait
  // for receipts, which only a poll finds.
  const int turns = core.assignment().membership.replicas() > 1 ? 1 : 8;
  for (int turn = 0; turn < turns; ++turn) {
    const bool drained = ReceiveSome(threads);
    if (received_.empty()) return;
    core.Accept(received_, Clock::now());
    Send(core, followers);
    core.Work(Clock::now());
    // Release the frames before replying, so that a worker can reuse them for its next step.
    received_.clear();
    Send(core, followers);
    if (drained) return;
  }
}

// A batch has several messages, since one may be a single chunk, too little for all threads, and
// since replies that leave together wake their worker only once. It is bounded, because workers are
// idle until it is done.
bool Server::ReceiveSome(size_t threads) {
  const size_t max_messages = std::max(threads, kMessagesAtOnce);
  const uint64_t max_bytes = bytes_received_ + 2 * max_messages * kBatchBytes;
  while (received_.size() < max_messages && bytes_received_ < max_bytes) {
    std::optional<RoutedMessage> next = listener_.Receive();
    if (!next) return true;
    bytes_received_ += next->message.WireBytes();
    if (next->message.header.replication().has_piece()) member_.ReportProgress();
    received_.push_back(*std::move(next));
  }
  return false;
}

void Server::Send(ServerCore& core, ServerDialers& followers) {
  for (const auto& [server, message] : core.Flush(Clock::now())) {
    bytes_sent_ += message.WireBytes();
    followers.Send(server, message,
                   message.header.replication().probe() != 0 && core.IsSilent(server));
  }
  for (const RoutedMessage& reply : core.TakeReplies()) {
    bytes_sent_ += reply.message.WireBytes();
    listener_.Send(reply.route, reply.message);
  }
}

void Server::Report(const ServerCore& core) {
  proto::NodeStats& node_stats = *self_.mutable_node_stats();
  node_stats.set_memory_bytes(ResidentMemory());
  node_stats.set_rows(core.rows());
  node_stats.set_bytes_sent(bytes_sent_);
  node_stats.set_bytes_received(bytes_received_);
  member_.SetNodeStats(node_stats);
  self_.set_step(core.step());
  if (options_.on_report) options_.on_report(self_);
}

}  // namespace kvtrain

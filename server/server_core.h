#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "kvstore/wire/message.h"
#include "server/partition/partition_executor.h"
#include "server/partition/reply_batcher.h"
#include "server/replication/follower.h"
#include "server/replication/leader.h"

namespace kvtrain {

// Admits the messages of workers and of other servers, and has this server's partitions take them.
// It does no I/O, and times nothing out: that is for clients and the scheduler.
class ServerCore {
 public:
  explicit ServerCore(const Assignment& assignment, const ServerResources& resources = {},
                      Time now = {});

  // The messages have passed ParseMessage, and must last until Work() has followed. What Flush and
  // TakeReplies give in between lets other servers work meanwhile.
  void Accept(std::span<const RoutedMessage> messages, Time now);
  void Work(Time now);
  // Accept, Work and TakeReplies.
  std::vector<RoutedMessage> OnMessage(const Route& route, const Message& message, Time now = {});

  void OnMembership(const proto::Membership& membership, Time now);
  // From a server that this one dialled.
  void OnReplicationReceipt(const Message& message, Time now);

  // What to send: to those that dialled this server, and to other servers. Call both after any of
  // the above, and the second at NextFlush().
  std::vector<RoutedMessage> TakeReplies();
  std::vector<Leader::Outgoing> Flush(Time now) { return leader_.Flush(now); }
  Time NextFlush() const { return leader_.NextFlush(); }
  bool IsSilent(size_t server) const { return leader_.IsSilent(server); }

  // For the heartbeats, if it has changed.
  std::optional<std::vector<proto::Rebuilt>> TakeRebuilt() { return follower_.TakeRebuilt(); }
  // An error is the end of the core, and of the job.
  absl::Status failure() const;

  const Assignment& assignment() const { return assignment_; }
  // Null if this server has no copy of it.
  const Partition* Find(size_t partition) const { return executor_.Find(partition); }
  uint64_t step() const;
  // Of the partitions whose primary it is.
  uint64_t rows() const;

 private:
  enum class Verdict : uint8_t { kTake, kIgnore };

  absl::StatusOr<Verdict> Admit(const proto::Header& header) const;
  bool Serves(size_t partition) const;
  void Revise(Time now);
  void AddReceipt(const proto::RequestBatch& batch);

  Assignment assignment_;
  ReplyBatcher replies_;
  PartitionExecutor executor_;
  Leader leader_;
  Follower follower_;
  absl::Status failure_;
  // Those among the messages in hand.
  std::vector<const proto::RequestBatch*> probes_;
  // Refusals and the receipts of feeds, which wait for nothing.
  std::vector<RoutedMessage> answers_;
};

}  // namespace kvtrain

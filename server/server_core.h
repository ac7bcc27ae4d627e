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

// Checks the messages of workers and of other servers, and passes them to this server's partitions.
// It does no I/O, and times nothing out: that is for clients and the scheduler.
class ServerCore {
 public:
  explicit ServerCore(const Assignment& assignment, const ServerResources& resources = {},
                      Time now = {});

  // Accept queues messages that have passed ParseMessage, and Work runs them; they must last until
  // then. Sending what Flush and TakeReplies give in between lets the backups work meanwhile.
  void Accept(std::span<const RoutedMessage> messages, Time now);
  void Work(Time now);
  // Accept, Work and TakeReplies.
  std::vector<RoutedMessage> OnMessage(const Route& route, const Message& message, Time now = {});

  void OnMembership(const proto::Membership& membership, Time now);
  // Takes a receipt from a backup or a learner.
  void OnReplicationReceipt(const Message& message, Time now);

  // TakeReplies gives the messages for those that dialled this server, and Flush those for its
  // backups and learners. Call both after any of the above, and Flush at NextFlush().
  std::vector<RoutedMessage> TakeReplies();
  std::vector<Leader::Outgoing> Flush(Time now) { return leader_.Flush(now); }
  Time NextFlush() const { return leader_.NextFlush(); }
  bool IsSilent(size_t server) const { return leader_.IsSilent(server); }

  // The replicas that have been rebuilt, for the heartbeats, if that list has changed.
  std::optional<std::vector<proto::Rebuilt>> TakeRebuilt() { return follower_.TakeRebuilt(); }
  // An error ends the core, and the job.
  absl::Status failure() const;

  const Assignment& assignment() const { return assignment_; }
  // Null if this server has no copy of it.
  const Partition* Find(size_t partition) const { return executor_.Find(partition); }
  uint64_t step() const;
  // The rows in the partitions whose primary this server is.
  uint64_t rows() const;

 private:
  enum class Verdict : uint8_t { kTake, kIgnore };

  absl::StatusOr<Verdict> Admit(const proto::Header& header) const;
  bool Serves(size_t partition) const;
  void ApplyMembership(Time now);
  void AddReceipt(const proto::RequestBatch& batch);

  Assignment assignment_;
  ReplyBatcher replies_;
  PartitionExecutor executor_;
  Leader leader_;
  Follower follower_;
  absl::Status failure_;
  // The queued batches that ask for a receipt.
  std::vector<const proto::RequestBatch*> probes_;
  // Refusals and replication receipts, which are sent without waiting for a backup.
  std::vector<RoutedMessage> answers_;
};

}  // namespace kvtrain

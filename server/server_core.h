#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "kvstore/wire/message.h"
#include "server/partition/partition_executor.h"
#include "server/partition/reply_batcher.h"
#include "server/replication/follower.h"
#include "server/replication/leader.h"

namespace kvtrain {

// Checks the messages of workers and of other servers, and passes them to the partitions of one of
// this server's queues. It does no I/O, and times nothing out: that is for clients and the
// scheduler.
class ServerCore {
 public:
  explicit ServerCore(const Assignment& assignment, const ServerResources& resources = {},
                      Time now = {});

  // Accept takes messages that have passed ParseMessage, and Work, which must follow, runs them.
  // Sending what Flush and TakeReplies give in between lets the backups confirm them meanwhile.
  void Accept(RoutedMessage routed, Time now);
  void Work(Time now);
  // Accept, Work and TakeReplies.
  std::vector<RoutedMessage> OnMessage(const Route& route, const Message& message, Time now = {});

  void OnMembership(const proto::Membership& membership, Time now);
  // Takes a receipt from a backup or a learner.
  void OnReplicationReceipt(const Message& message, Time now);

  // TakeReplies gives the messages for those that dialled this server, and Flush those for its
  // backups and learners. Call both after any of the above, and Flush at NextFlush().
  std::vector<RoutedMessage> TakeReplies();
  std::vector<Leader::Outgoing> Flush(Time now);
  Time NextFlush() const;
  // Whether replies may have to wait for another server's receipts.
  bool has_followers() const { return leader_.has_followers(); }
  bool IsSilent(size_t server) const { return leader_.IsSilent(server); }

  // For the heartbeats, if it has changed.
  std::optional<ReplicaReport> TakeReplicaReport();
  // Another thread may run it.
  Backlog& backlog() { return follower_.backlog(); }
  // An error ends the core, and the job.
  absl::Status failure() const;

  const Assignment& assignment() const { return assignment_; }
  // Null if this queue has no copy of it. A copy that lags is the backlog's.
  const Partition* Find(size_t partition) const { return executor_.Find(partition); }
  bool Lags(uint32_t partition) const { return follower_.Lags(partition); }
  // These two count only the partitions that this queue serves.
  uint64_t step() const;
  uint64_t rows() const;

 private:
  enum class Verdict : uint8_t { kTake, kIgnore };

  absl::StatusOr<Verdict> Admit(const proto::Header& header) const;
  // Whether the membership names this queue as the partition's primary, be it handing over.
  bool IsPrimaryOf(size_t partition) const;
  void ApplyMembership(Time now);
  // Promotes and demotes copies as the membership says, but demotes none during a save.
  void UpdatePrimaries(Time now);
  void BeginWaitingHandovers(Time now);
  void NoteSave(const proto::RequestBatch& batch, Time now);
  void AddReceipt(const proto::RequestBatch& batch);

  Assignment assignment_;
  ReplyBatcher replies_;
  PartitionExecutor executor_;
  Leader leader_;
  Follower follower_;
  absl::Status failure_;
  // By partition: until then, a save may still ask for the file that this server is writing.
  std::vector<Time> saving_until_;
  // When a handover that waits for a save may begin.
  Time next_handover_ = kNever;
  // The workers' messages that wait for Work.
  std::vector<Message> accepted_;
  // Refusals and replication receipts, which are sent without waiting for a backup.
  std::vector<RoutedMessage> answers_;
};

}  // namespace kvtrain

#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "server/partition/partition_executor.h"
#include "server/replication/replication_stream.h"
#include "server/replication/snapshot_pieces.h"

namespace kvtrain {

// A queue's side of replication as a primary. It forwards every request that its partitions take
// to their other replicas, which therefore go through the same states, and it holds each reply
// until they have confirmed the request.
class Leader {
 public:
  struct Outgoing {
    size_t server;
    Message message;
  };

  // The arguments must outlive it, and OnMembership must follow each change of `assignment`.
  Leader(const Assignment& assignment, PartitionExecutor& executor);

  // Drops the streams to lost servers, and tells the partitions and their replicas who the workers
  // are.
  void OnMembership(Time now);
  // Call it when a primary has been demoted, so that its backup's receipts are watched.
  void UpdateHandovers();
  // Whether any partition that this queue leads has a backup or a learner.
  bool has_followers() const { return has_followers_; }
  // Call it for each message of requests, in the order in which the partitions take them.
  void Forward(const Message& message, Time now);
  void OnReceipt(const proto::ReplicationReceipt& receipt, Time now);
  // Sends a learner the next piece of its snapshot, if one is due. The partitions must have taken
  // all that was forwarded.
  void Rebuild(Time now);

  // Keeps replies back until every request that has been forwarded so far is confirmed.
  void Hold(std::vector<RoutedMessage> replies);
  // Replies that are ready to send, because every backup has the request that caused them.
  std::vector<RoutedMessage> Release();

  // Returns whether drained() has changed since the last call.
  bool UpdateDrained();
  // The partitions that this server is handing over, and whose backups have all that they took.
  std::vector<proto::Drained> drained() const;

  std::vector<Outgoing> Flush(Time now);
  Time NextFlush() const;
  bool IsSilent(size_t server) const;

 private:
  // A snapshot that is being sent. There is one at a time, since it takes memory.
  struct Transfer {
    uint32_t partition;
    SnapshotPieces pieces;
    // The replication stream's number for the last piece sent.
    uint64_t piece = 0;
    // How far the pieces are behind their pace, in bytes.
    int64_t lead = 0;
  };

  struct Handover {
    uint64_t since = 0;
    // The number of the last message that the backup must have.
    uint64_t last_sent = 0;
    bool drained = false;
  };

  struct Held {
    uint64_t turn;
    std::vector<RoutedMessage> replies;
  };

  bool Leads(uint32_t partition) const;
  // Calls visit(server) for each server to which the partition's requests are forwarded.
  template <typename Visit>
  void ForEachFollower(uint32_t partition, Visit visit) const;
  uint64_t Send(uint32_t server, Message message, Time now);
  void UpdateWorkers(Time now);
  // The partition whose learner is to get the next snapshot, if any waits.
  std::optional<uint32_t> NextToRebuild() const;
  // Sends pieces until they have `piece_bytes`, or the last is sent.
  void SendPieces(Time now);

  const Assignment& assignment_;
  PartitionExecutor& executor_;
  // By the receiver's rank. A stream ends only when the scheduler removes its receiver.
  std::map<uint32_t, ReplicationStream> streams_;
  // By partition: the `learner_since` of the latest learner whose snapshot has been taken.
  std::vector<uint64_t> snapshotted_;
  std::optional<Transfer> transfer_;
  bool learners_wait_ = false;
  bool has_followers_ = false;
  // By partition.
  std::map<uint32_t, Handover> handovers_;
  bool drained_changed_ = false;
  uint64_t turn_ = 0;
  std::deque<Held> held_;
};

}  // namespace kvtrain

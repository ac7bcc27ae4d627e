#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "server/partition/partition_executor.h"
#include "server/replication/replication_stream.h"

namespace kvtrain {

// A server's side of replication as a primary. It forwards every request that its partitions take
// to their other replicas, which therefore go through the same states, and it holds each reply
// until they have confirmed the request.
class Leader {
 public:
  struct Outgoing {
    size_t server;
    Message message;
  };

  // The arguments must outlive it, and OnMembership must follow each change of `assignment`.
  Leader(const Assignment& assignment, PartitionExecutor& executor, size_t piece_bytes);

  // Drops the streams to lost servers, and tells the partitions and their replicas who the workers
  // are.
  void OnMembership(Time now);
  // Call it for each message of requests, in the order in which the partitions take them.
  void Forward(const Message& message, Time now);
  void OnReceipt(const proto::ReplicationReceipt& receipt, Time now);
  // Sends a learner the next piece of its snapshot, if one is due. The executor's queue must be
  // empty.
  void Rebuild(Time now);

  // Keeps replies back until every request that has been forwarded so far is confirmed.
  void Hold(std::vector<RoutedMessage> replies);
  // Replies that are ready to send, because every backup has the request that caused them.
  std::vector<RoutedMessage> Release();

  std::vector<Outgoing> Flush(Time now);
  Time NextFlush() const;
  bool IsSilent(size_t server) const;

 private:
  // A snapshot that is being sent. There is one at a time, since it takes memory.
  struct Transfer {
    uint32_t partition;
    Sections sections;
    size_t next_section = 0;
    size_t next_byte = 0;
    // The replication stream's number for the last piece sent.
    uint64_t piece = 0;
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
  void SendPiece(Time now);

  const Assignment& assignment_;
  PartitionExecutor& executor_;
  const size_t piece_bytes_;
  // By the receiver's rank. A stream ends only when the scheduler removes its receiver.
  std::map<uint32_t, ReplicationStream> streams_;
  // By partition: the `learner_since` of the latest learner whose snapshot has been taken.
  std::vector<uint64_t> snapshotted_;
  std::optional<Transfer> transfer_;
  bool learners_wait_ = false;
  uint64_t turn_ = 0;
  std::deque<Held> held_;
};

}  // namespace kvtrain

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "kvstore/wire/request_specs.h"
#include "proto/replication.pb.h"
#include "server/partition/rounds.h"
#include "server/partition/thread_context.h"
#include "server/partition/worker_coordinator.h"
#include "server/storage/changed_rows.h"
#include "server/storage/store.h"

namespace kvtrain {

// What the parts of one request share, read once for all of them.
struct Call {
  static Call Read(size_t rank, const proto::Request& request);

  size_t rank;
  const proto::Request& request;
  // Why the push or pull could not be read.
  absl::Status error;
  std::optional<PushSpec> push;
  std::optional<PullSpec> pull;
};

// A partition at one moment, from which a learner makes a copy of it.
struct PartitionSnapshot {
  struct Source {
    // The place among the partition's StoredShards.
    size_t shard;
    RowKind kind;
    std::unique_ptr<RowSource> rows;
  };

  Sections sections;
  std::vector<Source> sources;
};

// The unit of sharding and of replication: a part of every key, with its rounds and barriers. It
// takes each worker's parts in order and exactly once, and needs nothing from other partitions. Two
// replicas that are given the same calls to Take and UpdateWorkers stay the same.
class Partition {
 public:
  // `context` must outlive it. `membership` gives the job's shape and its first workers.
  Partition(uint32_t index, const proto::Membership& membership, ThreadContext& context);

  // Only a primary sends replies and writes checkpoint files.
  void Promote() { is_primary_ = true; }
  void Demote();
  bool is_primary() const { return is_primary_; }

  void Take(const Call& call, const proto::Part& part, const Bytes& frame);
  // Forgets the workers that are no longer the job's, and stops waiting for them.
  void UpdateWorkers(const proto::WorkerUpdate& worker_update);

  void AddToReceipt(size_t rank, proto::Receipt& receipt) const;

  // Answers the pulls whose rows have come from the disk.
  void AnswerFetched();

  std::vector<StoredShard> StoredShards();

  PartitionSnapshot Snapshot();
  // These three, in this order, make a new partition a copy of the one that gave the snapshot.
  absl::Status BeginRestore(const Sections& sections);
  absl::Status RestoreRows(size_t shard, RowKind kind, const RowBatch& batch);
  void EndRestore();

  // The most rounds that any of its chunks has closed.
  uint64_t step() const { return step_; }
  uint64_t rows() const;
  uint64_t IncarnationOf(size_t rank) const { return coordinator_.IncarnationOf(rank); }
  uint64_t ReceivedFrom(size_t rank) const { return senders_[rank].received; }

 private:
  // A part that has been taken, and waits for its reply.
  struct Waiter {
    size_t rank;
    uint64_t sequence;
    uint64_t round;
    bool pushes;
    std::optional<PullSpec> pull;
    Bytes ids;
    uint64_t view_version;
  };

  struct Shard {
    absl::Status CheckPush(const PushSpec& push, const Bytes& values) const;
    absl::Status CheckPull(const PullSpec& pull, const Bytes& ids) const;
    Bytes Read(const Waiter& waiter, Arena* arena, proto::Reply& reply);
    absl::Status Apply(const Round& round, Scratch& scratch);
    bool IsStored() const { return loaded && !layout.is_gather() && !layout.is_collection(); }
    // Differs whenever the rows of `tables` may. It is never 0.
    uint64_t RowsVersion() const;

    const KeyLayout& layout;
    std::unique_ptr<Store> store;
    Rounds rounds;
    // Nothing is applied or read before rank 0's first values are in.
    bool loaded = false;
    uint64_t closed = 0;
    // The result of the last round that measured its sum.
    double squared_norm = 0;
    std::vector<Waiter> waiters;
    // By rank: gradients that came ahead of their pushes.
    std::map<size_t, Bytes> staged;
    // The shards whose rows its rounds change: a collection's tables, or a table itself.
    std::vector<Shard*> tables;
    // For a table, counts the rounds, writes and loads that may have changed its rows.
    uint64_t changes = 0;
    ChangedRows changed_rows;
  };

  struct KeyEntry {
    KeyLayout layout;
    // By chunk. A partition's rows of a key are its chunk 0.
    std::map<uint64_t, Shard> shards;
  };

  struct Sender {
    uint64_t received = 0;
    uint64_t oldest_open = 0;
    // The parts that await their replies, by sequence number, with their shards. A fence has none.
    absl::btree_map<uint64_t, const Shard*> waiting;
    // Errors by sequence number, kept until the worker has heard them, in case their replies are
    // lost.
    std::map<uint64_t, absl::Status> errors;
  };

  // A repeated part is not `fresh`: it changes nothing, and is only answered again.
  absl::Status Handle(const Call& call, const proto::Part& part, const Bytes& frame, bool fresh);
  absl::Status CheckWorkerState(const Call& call, bool fresh) const;
  absl::Status Declare(const Call& call, uint64_t chunk, const Bytes& frame);
  absl::StatusOr<Shard*> AddShard(const std::string& name, const proto::KeySpec& spec,
                                  uint64_t chunk);
  absl::StatusOr<std::vector<Shard*>> FindTablesOf(const KeyLayout& collection);
  std::unique_ptr<Store> MakeStore(const KeyLayout& layout, uint64_t chunk,
                                   std::span<Shard* const> tables);
  absl::StatusOr<Shard*> FindShard(const Call& call, const proto::Part& part);
  absl::Status Exchange(const Call& call, const proto::Part& part, const Bytes& frame, bool fresh);
  // Applies a STAGE, a WRITE or a CONFIGURE, none of which is part of a round.
  absl::Status ApplyOutsideRounds(const Call& call, const proto::Part& part, const Bytes& frame);
  absl::StatusOr<std::string> UseFiles(const proto::Request& request);

  template <typename Visit>
  void ForEachShard(Visit visit) {
    for (auto& [name, entry] : keys_) {
      for (auto& [chunk, shard] : entry.shards) visit(shard);
    }
  }
  static void SaveShard(const Shard& shard, proto::ShardState& state, Sections& sections);
  absl::Status RestoreShard(const proto::ShardState& state, const Sections& sections, Shard& shard);

  // Applies the rounds that are complete, and answers the waiters that can be answered.
  void Advance(Shard& shard);
  void Answer(Shard& shard, const absl::Status& last_round);
  void AnswerPull(Shard& shard, const Waiter& waiter);
  // Waits for the disk, and answers all the pulls that did. It must precede any change of rows.
  void AnswerFetching();
  // Advances every shard and the coordinator, for when a worker is no longer waited for.
  void AdvanceAll();
  void AdvanceCoordinator();
  std::string DescribeStall(size_t rank) const;

  void Finish(size_t rank, uint64_t sequence, const absl::Status& status, proto::Reply reply = {},
              Bytes frame = {});

  const uint32_t index_;
  const size_t partitions_;
  ThreadContext& context_;

  bool is_primary_ = false;
  WorkerCoordinator coordinator_;
  std::vector<Sender> senders_;
  std::map<std::string, KeyEntry> keys_;
  // The pulls that could be answered but for their rows, which are on their way from the disk.
  std::vector<std::pair<Shard*, Waiter>> fetching_;
  // The stores of StoredShards, while it is being restored.
  std::vector<Store*> restoring_;
  uint64_t step_ = 0;
};

}  // namespace kvtrain

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "kvstore/wire/request_specs.h"
#include "server/desk.h"
#include "server/rounds.h"
#include "server/stores/store.h"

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

// The unit of placement: a share of every key, with all that decides what happens to it. It takes
// each worker's parts in order and once each, and needs nothing from other partitions.
class Partition {
 public:
  // `desk` must outlive it.
  Partition(uint32_t index, size_t partitions, size_t workers, Desk& desk);

  void Take(const Call& call, const proto::Part& part, const Bytes& frame);

  void AddToReceipt(size_t rank, proto::Receipt& receipt) const;

  // The most rounds that any of its chunks has closed.
  uint64_t step() const { return step_; }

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
    const KeyLayout& layout;
    std::unique_ptr<Store> store;
    Rounds rounds;
    // Nothing is applied or read before rank 0's first values are in.
    bool loaded = false;
    uint64_t closed = 0;
    std::vector<Waiter> waiters;
    // By rank: gradients that came ahead of their pushes.
    std::map<size_t, Bytes> staged;
  };

  struct KeyEntry {
    KeyLayout layout;
    // By chunk. A partition's rows of a key are its chunk 0.
    std::map<uint64_t, Shard> shards;
  };

  // A barrier or a join that waits for other workers.
  struct Fence {
    uint64_t sequence;
    std::optional<uint64_t> barrier;
  };

  struct Sender {
    uint64_t received = 0;
    uint64_t oldest_open = 0;
    // By sequence number. A fence's shard is null.
    absl::btree_map<uint64_t, const Shard*> waiting;
    // Kept until the worker has heard them, in case their replies are lost.
    std::map<uint64_t, absl::Status> errors;
    uint64_t barriers = 0;
    std::optional<Fence> fence;
  };

  // A repeated part is not `fresh`: it changes nothing, and is only answered again.
  absl::Status Handle(const Call& call, const proto::Part& part, const Bytes& frame, bool fresh);
  absl::Status Declare(const Call& call, uint64_t chunk, const Bytes& frame);
  absl::StatusOr<Shard*> FindShard(const Call& call, const proto::Part& part);
  absl::Status Exchange(const Call& call, const proto::Part& part, const Bytes& frame, bool fresh);
  absl::Status EnterFence(const Call& call, uint64_t sequence);
  void AfterRetirement();

  // Applies the rounds that are complete, and answers the waiters that can be answered.
  void Advance(Shard& shard);
  void Answer(Shard& shard, const absl::Status& last_round);
  void AdvanceFences();
  std::vector<size_t> MissingFrom(const Fence& fence) const;
  bool HasOpenRounds() const;
  std::string DescribeStall(size_t rank) const;

  void Finish(size_t rank, uint64_t sequence, const absl::Status& status, proto::Reply reply = {},
              Bytes frame = {});

  const uint32_t index_;
  const size_t partitions_;
  Desk& desk_;

  Roster roster_;
  std::vector<Sender> senders_;
  // The joins completed.
  uint64_t generation_ = 0;
  std::map<std::string, KeyEntry> keys_;
  uint64_t step_ = 0;
};

}  // namespace kvtrain

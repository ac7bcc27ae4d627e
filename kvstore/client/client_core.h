#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "kvstore/client/link.h"
#include "kvstore/client/stage_tracker.h"

namespace kvtrain {

// A key's pending parts for one chunk, or for one partition's rows. They leave in order, whatever
// their priorities, and lanes never hold each other up.
struct Lane {
  std::deque<PendingPart> waiting;
  // The lane's next part is in its link's queue.
  bool offered = false;
  size_t open_pushes = 0;
  // While a pull is open nothing follows it. So no later round can close, and a pull that is asked
  // again gets the same answer.
  bool pulling = false;
};

// A worker's side of the protocol with the servers: it numbers rounds and decides what may be sent
// when. It does no I/O. It has a link to each queue of each server, numbered as by
// Assignment::LinkTo.
class ClientCore {
 public:
  struct Outgoing {
    size_t link;
    Message message;
  };

  // A server's queues share `byte_budget` equally.
  ClientCore(const Assignment& assignment, size_t byte_budget, Duration timeout);

  void Submit(std::shared_ptr<Operation> operation);
  // Sends what was meant for former primaries to those that have taken over.
  void OnMembership(const proto::Membership& membership, Time now);
  // After an error from OnMessage or CheckWait, the core must not be used again.
  absl::Status OnMessage(size_t link, const absl::StatusOr<Message>& message, Time now);
  // Only a caller's wait can time out: a push that nobody waits for may stay open for long. A wait
  // times out when nothing in the job has advanced, or when a server is silent and none is busy.
  absl::Status CheckWait(Time waiting_since, Time now, const ProgressTimes& job = {}) const;
  // The program has asked for a checkpoint, whether or not there was one.
  void OnLoad() { stage_.OnLoad(); }

  void SetSharesMemory(size_t link, bool shares) { links_[link].SetSharesMemory(shares); }
  // Returns what to send. Call it after any of the above, and at NextFlush().
  std::vector<Outgoing> Flush(Time now);
  Time NextFlush() const;

  // The operations that have completed. The caller takes them out.
  std::vector<std::shared_ptr<Operation>>& completed() { return completed_; }
  Stats stats() const;
  // The most pushes to any one key.
  uint64_t step() const { return step_; }
  // Rises as this worker's calls advance, unless they only poll.
  uint64_t progress() const { return progress_; }
  proto::Stage stage() const { return stage_.stage(); }
  bool IsSilent(size_t link) const { return links_[link].silent(); }
  // Whether any server that owes an answer is silent.
  bool AwaitsSilentServer() const;
  // What a server says that this worker waits for. Empty if none does.
  std::string Stall() const;
  // The folder into which other workers ask this one to save while it waits in a join; usually
  // empty.
  const std::string& save_request() const { return save_request_; }

 private:
  struct Flow {
    uint64_t round = 0;
    uint64_t pushes = 0;
    std::deque<Lane> lanes;
    // The pulls since the last push, and a hash of the ids of the latest.
    uint64_t pulls = 0;
    size_t pulled_ids = 0;
  };

  static bool RepeatsLastPull(const Operation& operation, Flow& flow);
  // Starts held operations, up to one that must wait.
  void Admit();
  void Open(Operation& operation);
  // Returns false if the first held operation must wait.
  bool PrepareEntry();
  void StartOnLanes(const std::shared_ptr<Operation>& operation);
  void StartFence(const std::shared_ptr<Operation>& operation);
  void Advance(Lane& lane);
  void Offer(PendingPart pending);
  // Returns whether the link had anything to send.
  bool Dispatch(Link& link, Time now);
  void OnReply(const PendingPart& pending, const proto::Reply& reply, const Bytes& frame);
  void OnReceipt(size_t link, const proto::Receipt& receipt, Time now);
  // Returns false if the operation goes on, to tell the partitions who has entered the job.
  bool EndFence(const std::shared_ptr<Operation>& operation);
  void Finish(const std::shared_ptr<Operation>& operation);
  std::string NameServer(size_t link) const;

  Assignment assignment_;
  // Of one link.
  const size_t byte_budget_;
  const Duration timeout_;
  std::vector<Link> links_;
  // By partition, the link to its primary.
  std::vector<size_t> link_of_;
  // Only Dispatch uses it.
  std::vector<Lane*> dispatched_lanes_;
  // By key id.
  absl::node_hash_map<uint64_t, Flow> flows_;

  // An operation with no key is a fence: it is sent after all earlier operations, and later ones
  // are held here until it completes.
  std::deque<std::shared_ptr<Operation>> held_;
  const Operation* fence_ = nullptr;
  size_t open_operations_ = 0;
  size_t unsent_parts_ = 0;
  size_t open_pulls_ = 0;
  uint64_t generation_ = 0;
  uint64_t barriers_ = 0;
  // This worker came late, and has yet to be admitted.
  bool outside_;
  std::string save_request_;
  // A LEAVE that has been answered. It completes once this worker's pushes have been applied.
  std::shared_ptr<Operation> leave_;

  std::vector<std::shared_ptr<Operation>> completed_;
  Time last_progress_;
  uint64_t progress_ = 0;
  StageTracker stage_;
  Stats stats_;
  uint64_t step_ = 0;
};

}  // namespace kvtrain

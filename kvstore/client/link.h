#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvstore/base/probe_timer.h"
#include "kvstore/client/operation.h"
#include "kvstore/membership/member_core.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

struct Lane;

// One part of an operation, from its submission until its reply.
struct PendingPart {
  const Operation::Part& part() const { return operation->parts[index]; }

  std::shared_ptr<Operation> operation;
  size_t index = 0;
  // Null for an operation with no key.
  Lane* lane = nullptr;
  // The part repeats an earlier question of this worker's, so its reply does not count as progress.
  bool polls = false;
};

// Delivers parts to one queue of a server: by priority, within the byte budget, and exactly once.
//
// A partition takes a worker's parts in the order of their sequence numbers, and drops any that
// arrive early. Nothing is sent again on a timeout. A probe follows the parts down the connection,
// and its receipt shows what was lost; so a slow link or a slow round costs only probes.
class Link {
 public:
  Link(const Assignment& assignment, size_t byte_budget);
  Link(Link&& other) noexcept = default;
  Link& operator=(Link&& other) noexcept = default;

  void Offer(PendingPart pending);
  // Numbers the next part that the budget allows, puts it in the outbox, and returns it; or else
  // returns null. The part stays in place until the next reply.
  const PendingPart* Dispatch(Time now);
  // The operation whose part Dispatch would take, or null.
  const Operation* NextOperation() const;
  // Returns what to send, with a probe if the server has been quiet.
  std::vector<Message> Flush(Time now);
  Time NextProbe() const { return open_ == 0 ? kNever : audits_.next(); }

  void SetEpoch(uint64_t epoch);
  void SetSharesMemory(bool shares) { shares_memory_ = shares; }
  // Takes over a partition's open parts from the link to its former primary. The next receipt
  // shows which of them this link's server has.
  void Adopt(uint32_t partition, Link& former, Time now);
  // Removes the parts that have not been sent, and returns them in order.
  std::vector<PendingPart> TakeQueued();

  // Returns the part that `reply` completes, or nothing for a duplicate reply.
  std::optional<PendingPart> Complete(const proto::Reply& reply, Time now);
  // Returns whether the receipt shows anything new to have arrived.
  bool OnReceipt(const proto::Receipt& receipt, Time now);

  // An operation that waits for this server, if any does.
  const Operation* AnyOpen() const;
  // The server's last account of what this worker waits for. A reply clears it.
  const std::string& stall() const { return stall_; }
  // Whether the last probes have gone unanswered.
  bool silent() const { return audits_.silent(); }
  // When the server last answered, or else when it was first expected to.
  Time quiet_since() const { return quiet_since_; }
  uint64_t retries() const { return retries_; }

 private:
  struct Queued {
    // A heap's first element is its greatest.
    bool operator<(const Queued& other) const {
      return std::pair(pending.operation->priority, other.order) <
             std::pair(other.pending.operation->priority, order);
    }
    PendingPart pending;
    uint64_t order;
  };

  struct Sent {
    PendingPart pending;
    uint64_t sequence = 0;
    // The number of the first probe after the part was last sent.
    uint64_t probe = 0;
  };

  // A worker's parts to one partition.
  struct Stream {
    // The first open part whose sequence number is above `sequence`.
    std::deque<Sent>::iterator After(uint64_t sequence);

    uint64_t sent = 0;
    uint64_t received = 0;
    // The parts that have no reply yet, in order.
    std::deque<Sent> open;
  };

  // Null if this link has no parts of that partition.
  Stream* FindStream(uint32_t partition) const;
  PendingPart PopQueued();
  void Write(uint32_t partition, Sent& sent);
  void StartBatch();
  void Probe(bool audit);
  void MarkReceived(Stream& stream, uint64_t sequence);
  void Repair(uint32_t partition, const proto::Receipt& receipt,
              const proto::Receipt::Stream& seen);

  proto::RequestBatch sender_;
  size_t byte_budget_;
  bool shares_memory_ = false;

  // A heap.
  std::vector<Queued> queue_;
  // Parts that take nothing from the byte budget.
  std::deque<PendingPart> free_queue_;
  uint64_t offers_ = 0;

  // By partition.
  std::vector<std::unique_ptr<Stream>> streams_;
  size_t open_ = 0;
  size_t bytes_in_flight_ = 0;
  size_t bytes_since_probe_ = 0;

  std::vector<Message> outbox_;
  // The last message of the outbox: whether it takes more parts, its frame bytes, and whose
  // request it ends with.
  bool batch_open_ = false;
  size_t batch_bytes_ = 0;
  const Operation* batch_operation_ = nullptr;

  uint64_t probes_ = 0;
  ProbeTimer audits_;
  Time quiet_since_;
  std::string stall_;
  uint64_t retries_ = 0;
};

}  // namespace kvtrain

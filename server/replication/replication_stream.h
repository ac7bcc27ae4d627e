#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "kvstore/base/probe_timer.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

// Delivers one server's messages to another, in order. Nothing is sent again until the receipt of a
// probe shows that it was lost.
class ReplicationStream {
 public:
  // `sender` has the fields that name the two servers.
  explicit ReplicationStream(proto::ReplicationMessage sender) : sender_(std::move(sender)) {}

  uint64_t receiver() const { return sender_.receiver(); }
  void SetEpoch(uint64_t epoch) { sender_.set_epoch(epoch); }

  // Queues a ReplicationMessage, and returns its number. `turn` is the leader's count of batches of
  // held replies, and never falls.
  uint64_t Add(Message message, uint64_t turn, Time now);
  void OnReceipt(const proto::ReplicationReceipt& receipt, Time now);

  // Returns what to send, with a probe if the receiver has been quiet.
  std::vector<Message> Flush(Time now);
  Time NextProbe() const { return open_.empty() ? kNever : timer_.next(); }
  bool silent() const { return timer_.silent(); }

  uint64_t sent() const { return sent_; }
  uint64_t received() const { return sent_ - open_.size(); }
  // The turn of the oldest message that the receiver has not confirmed.
  uint64_t OldestOpenTurn() const { return open_.empty() ? UINT64_MAX : open_.front().turn; }

 private:
  struct Open {
    Message message;
    uint64_t turn;
    // The number of the first probe after the message was last sent.
    uint64_t probe;
  };

  proto::ReplicationMessage sender_;
  uint64_t sent_ = 0;
  std::deque<Open> open_;
  std::vector<Message> outbox_;
  uint64_t probes_ = 0;
  ProbeTimer timer_;
};

}  // namespace kvtrain

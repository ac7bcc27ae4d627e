#include "server/replication/replication_stream.h"

namespace kvtrain {

uint64_t ReplicationStream::Add(Message message, uint64_t turn, Time now) {
  proto::ReplicationMessage& entry = *message.header.mutable_replication();
  entry.MergeFrom(sender_);
  entry.set_number(++sent_);
  if (open_.empty()) timer_.Restart(now);
  outbox_.push_back(message);
  open_.push_back({std::move(message), turn, probes_ + 1});
  return sent_;
}

void ReplicationStream::OnReceipt(const proto::ReplicationReceipt& receipt, Time now) {
  timer_.OnAnswer();
  while (!open_.empty() && received() < receipt.received()) {
    open_.pop_front();
    timer_.Restart(now);
  }
  if (open_.empty() || open_.front().probe > receipt.probe()) return;
  for (Open& lost : open_) {
    outbox_.push_back(lost.message);
    lost.probe = probes_ + 1;
  }
}

std::vector<Message> ReplicationStream::Flush(Time now) {
  if (now >= NextProbe()) {
    proto::ReplicationMessage& probe = *outbox_.emplace_back().header.mutable_replication() =
        sender_;
    probe.set_probe(++probes_);
    timer_.OnProbe(now);
  }
  return std::exchange(outbox_, {});
}

}  // namespace kvtrain

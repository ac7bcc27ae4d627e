#include "server/replication/feed.h"

namespace kvtrain {

uint64_t Feed::Add(Message message, uint64_t turn, Time now) {
  proto::Feed& feed = *message.header.mutable_feed();
  feed.MergeFrom(sender_);
  feed.set_number(++sent_);
  if (open_.empty()) timer_.Restart(now);
  outbox_.push_back(message);
  open_.push_back({std::move(message), turn, probes_ + 1});
  return sent_;
}

void Feed::OnReceipt(const proto::FeedReceipt& receipt, Time now) {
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

std::vector<Message> Feed::Flush(Time now) {
  if (now >= NextProbe()) {
    proto::Feed& probe = *outbox_.emplace_back().header.mutable_feed() = sender_;
    probe.set_probe(++probes_);
    timer_.OnProbe(now);
  }
  return std::exchange(outbox_, {});
}

}  // namespace kvtrain

#include "server/partition/reply_batcher.h"

#include <utility>

namespace kvtrain {

Message& ReplyBatcher::OpenMessage(size_t rank) {
  Worker& worker = workers_[rank];
  if (!worker.open || worker.bytes >= BatchBytes(worker.shares_memory)) {
    worker.open = messages_.size();
    worker.bytes = 0;
    messages_.push_back({worker.route, {}});
    addressed_.push_back(rank);
  }
  return messages_[*worker.open].message;
}

void ReplyBatcher::Add(size_t rank, proto::Reply reply, Bytes frame) {
  if (workers_[rank].route.empty()) return;
  Message& message = OpenMessage(rank);
  reply.set_has_frame(!frame.empty());
  *message.header.mutable_replies()->add_replies() = std::move(reply);
  workers_[rank].bytes += frame.size();
  if (!frame.empty()) message.frames.push_back(std::move(frame));
}

proto::Receipt& ReplyBatcher::AddReceipt(size_t rank) {
  Message& message = OpenMessage(rank);
  workers_[rank].open.reset();
  return *message.header.mutable_replies()->mutable_receipt();
}

std::vector<RoutedMessage> ReplyBatcher::Take() {
  for (const size_t rank : addressed_) workers_[rank].open.reset();
  addressed_.clear();
  return std::exchange(messages_, {});
}

}  // namespace kvtrain

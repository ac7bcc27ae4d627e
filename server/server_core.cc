#include "server/server_core.h"

#include <algorithm>

#include "kvstore/base/status.h"

namespace kvtrain {

ServerCore::ServerCore(const Assignment& assignment)
    : assignment_(assignment), replies_(assignment.workers()) {
  for (const uint32_t owner : assignment.membership.partition_servers()) {
    const auto index = static_cast<uint32_t>(partitions_.size());
    partitions_.push_back(owner != assignment.rank ? nullptr
                                                   : std::make_unique<Partition>(
                                                         index, assignment.partitions(),
                                                         assignment.workers(), scratch_, replies_));
  }
}

absl::Status ServerCore::Admit(const proto::Header& header) const {
  if (!header.has_requests()) return Invalid("this is a server, not the scheduler");
  const proto::RequestBatch& batch = header.requests();
  const proto::Membership& membership = assignment_.membership;
  if (batch.rank() >= assignment_.workers() ||
      batch.incarnation() != membership.worker_incarnations(static_cast<int>(batch.rank()))) {
    return absl::PermissionDeniedError("the sender is not a worker of this job");
  }
  if (batch.epoch() != membership.epoch()) {
    return Invalid("the membership's epoch is ", membership.epoch(), ", not ", batch.epoch());
  }
  for (const proto::Request& request : batch.requests()) {
    for (const proto::Part& part : request.parts()) {
      if (part.partition() >= partitions_.size() || !partitions_[part.partition()]) {
        return Invalid("this server does not hold partition ", part.partition());
      }
    }
  }
  return absl::OkStatus();
}

std::vector<RoutedMessage> ServerCore::OnMessage(const Route& route, const Message& message) {
  if (const absl::Status refused = Admit(message.header); !refused.ok()) {
    return {{route, Refusal(refused)}};
  }
  const proto::RequestBatch& batch = message.header.requests();
  replies_.SetRoute(batch.rank(), route);

  auto next_frame = message.frames.begin();
  for (const proto::Request& request : batch.requests()) {
    const Call call = Call::Read(batch.rank(), request);
    for (const proto::Part& part : request.parts()) {
      partitions_[part.partition()]->Take(call, part, part.has_frame() ? *next_frame++ : Bytes());
    }
  }
  if (batch.probe() != 0) {
    proto::Receipt& receipt = replies_.AddReceipt(batch.rank());
    receipt.set_probe(batch.probe());
    receipt.set_audit(batch.audit());
    for (const auto& partition : partitions_) {
      if (partition) partition->AddToReceipt(batch.rank(), receipt);
    }
  }
  return replies_.Take();
}

uint64_t ServerCore::step() const {
  uint64_t step = 0;
  for (const auto& partition : partitions_) {
    if (partition) step = std::max(step, partition->step());
  }
  return step;
}

}  // namespace kvtrain

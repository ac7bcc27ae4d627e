#include "server/partition/partition_executor.h"

#include <utility>

#include "kvstore/base/status.h"
#include "server/storage/disk/disk.h"

namespace kvtrain {

void GiveParts(const proto::RequestBatch& batch, std::span<const Bytes> frames,
               absl::FunctionRef<Partition*(uint32_t)> partition_of) {
  const Bytes no_frame;
  auto next_frame = frames.begin();
  for (const proto::Request& request : batch.requests()) {
    const Call call = Call::Read(batch.rank(), request);
    for (const proto::Part& part : request.parts()) {
      const Bytes& frame = part.has_frame() ? *next_frame++ : no_frame;
      if (Partition* partition = partition_of(part.partition())) partition->Take(call, part, frame);
    }
  }
}

PartitionExecutor::PartitionExecutor(const proto::Membership& membership, ServerResources resources)
    : at_start_(membership),
      resources_(std::move(resources)),
      context_{*resources_.budget, resources_.run_checkpoint_op, resources_.arena, resources_.disk,
               resources_.wake},
      partitions_(membership.placements_size()) {}

Partition& PartitionExecutor::Add(uint32_t index) {
  partitions_[index] = std::make_unique<Partition>(index, at_start_, context_);
  return *partitions_[index];
}

void PartitionExecutor::MoveRepliesTo(ReplyBatcher& replies) {
  for (size_t index = 0; resources_.disk && index < size(); ++index) {
    if (Partition* const primary = FindPrimary(index)) primary->AnswerFetched();
  }
  for (auto& [rank, reply, frame] : context_.answers) {
    replies.Add(rank, std::move(reply), std::move(frame));
  }
  context_.answers.clear();
}

void PartitionExecutor::SetReplicated(bool replicated) {
  if (replicated == harmless_refusals_.has_value() || !failure().ok()) return;
  harmless_refusals_ = replicated ? std::optional(resources_.budget->refusals()) : std::nullopt;
}

absl::Status PartitionExecutor::failure() const {
  if (!context_.failure.ok()) return context_.failure;
  if (resources_.disk) KVTRAIN_TRY(resources_.disk->failure());
  if (!harmless_refusals_ || resources_.budget->refusals() == *harmless_refusals_) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("it has reached the ", resources_.budget->allowed(),
                   " bytes that --server-memory allows, so its copies would fall behind"));
}

}  // namespace kvtrain

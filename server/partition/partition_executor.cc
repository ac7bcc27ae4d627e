#include "server/partition/partition_executor.h"

#include <algorithm>
#include <utility>

namespace kvtrain {
namespace {

// With less work than this, waking other threads costs more than it saves.
constexpr size_t kMinSharedBytes = 16 << 10;

}  // namespace

PartitionExecutor::PartitionExecutor(const proto::Membership& membership, ServerResources resources,
                                     ReplyBatcher& replies)
    : at_start_(membership),
      resources_(std::move(resources)),
      replies_(replies),
      budget_(resources_.memory),
      partitions_(membership.placements_size()) {
  while (threads_.size() < resources_.threads) {
    threads_.push_back({{budget_, resources_.run_checkpoint_op, resources_.arena}});
  }
}

// Partitions are placed round-robin on the servers, and each server's round-robin on its threads.
PartitionExecutor::Thread& PartitionExecutor::ThreadOf(uint32_t index) {
  return threads_[index / at_start_.server_addresses_size() % threads_.size()];
}

Partition& PartitionExecutor::Add(uint32_t index) {
  partitions_[index] = std::make_unique<Partition>(index, at_start_, ThreadOf(index).context);
  return *partitions_[index];
}

void PartitionExecutor::Enqueue(const proto::RequestBatch& batch, std::span<const Bytes> frames,
                                absl::FunctionRef<bool(uint32_t)> takes) {
  auto next_frame = frames.begin();
  for (const proto::Request& request : batch.requests()) {
    const Call& call = calls_.emplace_back(Call::Read(batch.rank(), request));
    for (const proto::Part& part : request.parts()) {
      Bytes frame = part.has_frame() ? *next_frame++ : Bytes();
      if (!takes(part.partition())) continue;
      queued_bytes_ += request.task().empty() ? frame.size() : kMinSharedBytes;
      ThreadOf(part.partition())
          .jobs.push_back({*partitions_[part.partition()], call, part, std::move(frame)});
    }
  }
}

void PartitionExecutor::Run() {
  const auto run = [this](size_t index) {
    for (const Job& job : threads_[index].jobs) job.partition.Take(job.call, job.part, job.frame);
  };
  const auto busy = std::count_if(threads_.begin(), threads_.end(),
                                  [](const Thread& thread) { return !thread.jobs.empty(); });
  if (resources_.run_together && busy > 1 && queued_bytes_ >= kMinSharedBytes) {
    resources_.run_together(run);
  } else {
    for (size_t index = 0; index < threads_.size(); ++index) run(index);
  }

  for (auto& [context, jobs] : threads_) {
    for (auto& [rank, reply, frame] : context.answers)
      replies_.Add(rank, std::move(reply), std::move(frame));
    context.answers.clear();
    jobs.clear();
  }
  calls_.clear();
  queued_bytes_ = 0;
}

absl::Status PartitionExecutor::failure() const {
  for (const Thread& thread : threads_) {
    if (!thread.context.failure.ok()) return thread.context.failure;
  }
  if (at_start_.replicas() < 2 || !budget_.refused()) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("it has reached the ", resources_.memory.value_or(0),
                   " bytes that --server-memory allows, so its copies would fall behind"));
}

}  // namespace kvtrain

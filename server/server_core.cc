#include "server/server_core.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// For less, waking other threads costs more than it saves.
constexpr size_t kLeastSharedBytes = 16 << 10;

}  // namespace

ServerCore::ServerCore(const Assignment& assignment, ServerResources resources)
    : assignment_(assignment),
      resources_(std::move(resources)),
      budget_(resources_.memory),
      partitions_(assignment.partitions()),
      replies_(assignment.workers()) {
  while (threads_.size() < resources_.threads) threads_.push_back({{budget_}});
  size_t held = 0;
  for (uint32_t index = 0; index < partitions_.size(); ++index) {
    if (assignment.membership.placements(static_cast<int>(index)).primary() != assignment.rank)
      continue;
    Thread& thread = threads_[held++ % threads_.size()];
    partitions_[index] = {
        std::make_unique<Partition>(index, partitions_.size(), assignment.workers(), thread.desk),
        &thread};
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
      if (part.partition() >= partitions_.size() || !partitions_[part.partition()].partition) {
        return Invalid("this server does not hold partition ", part.partition());
      }
    }
  }
  return absl::OkStatus();
}

std::vector<RoutedMessage> ServerCore::OnMessages(std::span<const RoutedMessage> messages) {
  std::vector<RoutedMessage> refusals;
  std::vector<const proto::RequestBatch*> probes;
  size_t bytes = 0;
  for (const auto& [route, message] : messages) {
    if (const absl::Status refused = Admit(message.header); !refused.ok()) {
      refusals.push_back({route, Refusal(refused)});
      continue;
    }
    const proto::RequestBatch& batch = message.header.requests();
    replies_.SetRoute(batch.rank(), route);
    bytes += Deal(message);
    if (batch.probe() != 0) probes.push_back(&batch);
  }
  RunJobs(bytes);
  for (const proto::RequestBatch* batch : probes) AddReceipt(*batch);

  std::vector<RoutedMessage> outgoing = replies_.Take();
  std::move(refusals.begin(), refusals.end(), std::back_inserter(outgoing));
  return outgoing;
}

size_t ServerCore::Deal(const Message& message) {
  const proto::RequestBatch& batch = message.header.requests();
  size_t bytes = 0;
  auto next_frame = message.frames.begin();
  for (const proto::Request& request : batch.requests()) {
    const Call& call = calls_.emplace_back(Call::Read(batch.rank(), request));
    for (const proto::Part& part : request.parts()) {
      const auto& [partition, thread] = partitions_[part.partition()];
      thread->jobs.push_back({*partition, call, part, part.has_frame() ? *next_frame++ : Bytes()});
      bytes += thread->jobs.back().frame.size();
    }
  }
  return bytes;
}

void ServerCore::RunJobs(size_t bytes) {
  const auto run = [this](size_t index) {
    for (const Job& job : threads_[index].jobs) job.partition.Take(job.call, job.part, job.frame);
  };
  const auto busy = std::count_if(threads_.begin(), threads_.end(),
                                  [](const Thread& thread) { return !thread.jobs.empty(); });
  if (resources_.run_together && busy > 1 && bytes >= kLeastSharedBytes) {
    resources_.run_together(run);
  } else {
    for (size_t index = 0; index < threads_.size(); ++index) run(index);
  }

  for (auto& [desk, jobs] : threads_) {
    for (auto& [rank, reply, frame] : desk.answers)
      replies_.Add(rank, std::move(reply), std::move(frame));
    desk.answers.clear();
    jobs.clear();
  }
  calls_.clear();
}

void ServerCore::AddReceipt(const proto::RequestBatch& batch) {
  proto::Receipt& receipt = replies_.AddReceipt(batch.rank());
  receipt.set_probe(batch.probe());
  receipt.set_audit(batch.audit());
  for (const auto& [partition, thread] : partitions_) {
    if (partition) partition->AddToReceipt(batch.rank(), receipt);
  }
}

uint64_t ServerCore::step() const {
  uint64_t step = 0;
  for (const auto& [partition, thread] : partitions_) {
    if (partition) step = std::max(step, partition->step());
  }
  return step;
}

}  // namespace kvtrain

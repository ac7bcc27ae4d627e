#include "tools/launch/process_slots.h"

#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

void ProcessSlot::Refill() {
  state = kQueued;
  is_replacement = true;
  asked_to_stop = dismissed = is_leaving = has_stepped = false;
  // The dead process's first heartbeat may still arrive, and register it after this.
  if (process)
    dead_pids.insert({std::exchange(node_pid, 0), static_cast<uint64_t>(process->pid())});
}

ProcessSlots::ProcessSlots(const LaunchOptions& options, const JobFolderLock& folder_lock,
                           std::unique_ptr<ProcessGroup> group)
    : specs_(options, folder_lock),
      context_{options, folder_lock, JobLogs(options.job_dir), std::move(group)} {
  slots_.push_back({proto::ROLE_SCHEDULER, 0});
  const auto add = [this](proto::Role role, int starting, int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      slots_.push_back({role, rank, rank < starting ? ProcessSlot::kQueued : ProcessSlot::kGone});
    }
  };
  add(proto::ROLE_SERVER, options.shape.servers, options.shape.server_ranks());
  add(proto::ROLE_WORKER, options.shape.workers, options.shape.worker_ranks());
}

ProcessSlot* ProcessSlots::Find(const proto::Node& node) {
  const int before = node.role() == proto::ROLE_WORKER ? context_.options.shape.server_ranks() : 0;
  const size_t index = 1 + before + size_t{node.rank()};
  const bool exists =
      node.role() != proto::ROLE_SCHEDULER && node.has_rank() && index < slots_.size();
  return exists ? &slots_[index] : nullptr;
}

absl::Status ProcessSlots::StartQueued() {
  const auto is_starting = [](const ProcessSlot& slot) {
    return slot.state == ProcessSlot::kRunning && !slot.process->started();
  };
  for (ProcessSlot& slot : slots_) {
    if (slot.state != ProcessSlot::kQueued) continue;
    if (slot.role != proto::ROLE_SCHEDULER && specs_.scheduler().empty()) continue;
    if (const Host* host = specs_.HostOf(slot.role, slot.rank)) {
      const int there = Count([&](const ProcessSlot& other) {
        return is_starting(other) && specs_.HostOf(other.role, other.rank)->name == host->name;
      });
      if (context_.options.cluster->MustDelayStart(there, Count(is_starting))) continue;
    }
    KVTRAIN_ASSIGN(slot.process, JobProcess::Start(specs_.Make(slot.role, slot.rank), context_));
    slot.state = ProcessSlot::kRunning;
  }
  return absl::OkStatus();
}

void ProcessSlots::EndAll() {
  for (const ProcessSlot& slot : slots_) {
    if (slot.process) slot.process->Release();
  }
  // An agent exits only after its process, so waiting for the agents leaves nothing on any host.
  const Time deadline = Clock::now() + kLongExitGrace;
  while (context_.options.cluster && group().running() > 0 && Clock::now() < deadline) {
    group().ProcessEvents(deadline);
  }
  group().End();
}

}  // namespace kvtrain

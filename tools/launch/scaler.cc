#include "tools/launch/scaler.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

namespace kvtrain {

void Scaler::OnReport(const proto::StatusReport& report, bool admits_workers) {
  if (const proto::ScaleRequest& request = report.scale();
      report.has_scale() && request.id() != size_.id()) {
    size_.MergeFrom(request);
    if (request.workers() != 0) workers_ = request.workers();
    if (request.servers() != 0) servers_ = request.servers();
  }
  if (servers_ != 0 && Resize(proto::ROLE_SERVER, static_cast<int>(servers_))) servers_ = 0;
  if (workers_ != 0 && admits_workers && Resize(proto::ROLE_WORKER, static_cast<int>(workers_))) {
    workers_ = 0;
  }
}

bool Scaler::Resize(proto::Role role, int wanted) {
  std::vector<ProcessSlot*> staying;
  for (ProcessSlot& slot : slots_) {
    if (slot.role != role || slot.state == ProcessSlot::kGone) continue;
    // Whether a process that has just died is replaced has yet to be decided.
    if (slot.state == ProcessSlot::kCrashed) return false;
    if (!slot.dismissed && !slot.is_leaving) staying.push_back(&slot);
  }
  for (ProcessSlot& slot : slots_) {
    if (slot.role != role || slot.state != ProcessSlot::kGone) continue;
    if (std::ssize(staying) >= wanted) break;
    slot.Refill();
    staying.push_back(&slot);
  }
  // Those that have not begun to work go first, since they could not stand in for the others.
  std::ranges::sort(staying, {}, [](const ProcessSlot* slot) {
    return std::tuple(!slot->has_stepped, slot->rank);
  });
  for (; std::ssize(staying) > wanted; staying.pop_back()) {
    ProcessSlot& slot = *staying.back();
    slot.dismissed = true;
    if (slot.state == ProcessSlot::kQueued) slot.state = ProcessSlot::kGone;
    if (slot.state == ProcessSlot::kRunning)
      slot.process->Terminate(static_cast<pid_t>(slot.node_pid));
  }
  return std::ssize(staying) == wanted;
}

}  // namespace kvtrain

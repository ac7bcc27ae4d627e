#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tools/launch/job_process.h"

namespace kvtrain {

// How long processes get to exit by themselves, once the job's outcome is clear.
constexpr Duration kExitGrace = std::chrono::seconds(1);
// The same for processes on other hosts, and for a replacement that started too late.
constexpr Duration kLongExitGrace = std::chrono::seconds(3);

// One role and rank of the job, and the process that fills it now.
struct ProcessSlot {
  // A process that failed is kCrashed until the scheduler has been told, and has answered whether
  // the job goes on. A worker that exited with 0 is kExited until the scheduler confirms that it
  // closed its store. A slot is kGone if it is vacant, or its process will not be replaced.
  enum State : uint8_t { kQueued, kRunning, kCrashed, kExited, kFinished, kGone };

  bool is_worker() const { return role == proto::ROLE_WORKER; }
  bool is_unregistered_replacement() const { return is_replacement && node_pid == 0; }
  // Has a new process started in the slot, for a job that already runs.
  void Refill();

  proto::Role role;
  int rank;
  State state = kQueued;
  std::unique_ptr<JobProcess> process;
  bool is_replacement = false;
  // The whole job is to stop.
  bool asked_to_stop = false;
  // The job is to go on without this process.
  bool dismissed = false;
  // These two are as the scheduler last reported.
  bool is_leaving = false;
  bool has_stepped = false;
  // The pid under which the process registered with the scheduler, or 0. It differs from the pid
  // of the launcher's child if that is a wrapper script.
  uint64_t node_pid = 0;
  // The pids of the slot's earlier processes, which the scheduler may still list.
  std::set<uint64_t> dead_pids;
  Time ended_at;
};

// A slot for the scheduler, and one for each rank of a server or a worker. It starts and ends the
// processes, but decides nothing about restarts.
class ProcessSlots {
 public:
  ProcessSlots(const LaunchOptions& options, const JobFolderLock& folder_lock,
               std::unique_ptr<ProcessGroup> group);

  auto begin() { return slots_.begin(); }
  auto end() { return slots_.end(); }
  ProcessSlot& scheduler() { return slots_.front(); }
  // The slot of a server or worker, or null if the job has no such rank.
  ProcessSlot* Find(const proto::Node& node);
  template <typename Predicate>
  int Count(Predicate predicate) const {
    return static_cast<int>(std::ranges::count_if(slots_, predicate));
  }
  ProcessGroup& group() const { return *context_.group; }

  // Servers and workers stay queued until this has been called.
  void SetSchedulerAddress(const std::string& address) { specs_.set_scheduler(address); }
  // Starts the queued processes, as far as their hosts have room for more logins.
  absl::Status StartQueued();
  // Leaves no process running. The group still takes the launcher's signals until it is destroyed.
  void EndAll();

 private:
  RoleSpecFactory specs_;
  JobProcess::Context context_;
  // The scheduler, then the servers and then the workers, by rank.
  std::vector<ProcessSlot> slots_;
};

}  // namespace kvtrain

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "kvstore/base/ticker.h"
#include "tools/launch/job_process.h"
#include "tools/launch/scheduler_client.h"

namespace kvtrain {

// Sees one run of a job through: starts its processes, and replaces those that die.
class Supervisor {
 public:
  struct Outcome {
    // Unavailable if a process was lost, so that starting the whole job again may succeed.
    absl::Status status;
    // The SIGINT, SIGTERM or SIGHUP that ended it, or 0.
    int interruption = 0;
    // Some worker got beyond setting up.
    bool trained = false;
  };

  // Each restart is taken off `restarts_left`.
  Supervisor(const LaunchOptions& options, const FolderClaim& claim, int& restarts_left);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Leaves no process running.
  Outcome Run();

 private:
  // A role and rank, and the process that has it now.
  struct Seat {
    // A process is kDead until the scheduler has heard so, and said whether the job goes on. A
    // worker that exits with 0 is kExited until the scheduler has said that it closed its store.
    enum State : uint8_t { kQueued, kRunning, kDead, kExited, kFinished, kGone };

    bool is_worker() const { return role == proto::ROLE_WORKER; }
    bool awaits_entry() const { return is_replacement && node_pid == 0; }

    proto::Role role;
    int rank;
    State state = kQueued;
    std::unique_ptr<JobProcess> process;
    bool is_replacement = false;
    bool asked_to_stop = false;
    // The id under which the process has registered, or 0. A worker's may not be that of the
    // launcher's child, which can be a script.
    uint64_t node_pid = 0;
    // Those of the seat's earlier processes, which the scheduler may still list.
    std::set<uint64_t> dead_pids;
    Time ended_at;
  };

  // How surely an exit is the cause of the job's failure, and not an effect of it.
  enum class Blame : uint8_t { kPossible, kSchedulersAccount, kCertain };

  struct Failure {
    Blame blame;
    absl::Status status;
  };

  template <typename Predicate>
  int Count(Predicate predicate) const;
  template <typename Done>
  void WaitUntil(Time deadline, Done done);
  void Wait(Time deadline);

  void OnSignal(int signal, Time now);
  Duration Liveness() const;

  void Supervise();
  bool IsOver() const;
  void StartQueued();
  void InspectProcesses();
  void NoteExits();
  void OnExit(Seat& seat);
  void ConsultScheduler();
  void OnReport(const proto::StatusReport& report, Seat* mourned);
  // Returns the entry of the mourned seat's process, if the report has one.
  const proto::StatusReport::Entry* MatchEntries(const proto::StatusReport& report,
                                                 const Seat* mourned);
  void OnDeath(Seat& seat, const proto::StatusReport& report, bool had_finished);
  void OnKilledAfterClose(Seat& seat);
  void Replace(Seat& seat, bool job_can_go_on);
  void TidyAfterFinish();
  void LetWorkersSave();
  void EndAll();
  void Fail(Blame blame, absl::Status status);

  const LaunchOptions& options_;
  int& restarts_left_;
  RoleSpecFactory tasks_;
  JobProcess::Context context_;
  // The scheduler's is the first.
  std::vector<Seat> seats_;
  std::optional<SchedulerClient> line_;
  // The seat whose exit the open question to the scheduler reports, if it does.
  Seat* mourned_ = nullptr;
  Time last_heard_ = Clock::now();
  Time last_woken_ = Clock::now();
  Time next_question_;
  Time next_reassurance_;
  Ticker inspections_;
  // A worker that has yet to register has read something since the scheduler was last asked.
  bool starting_ = false;
  uint64_t progress_ = 0;
  Time last_progress_;
  bool trained_ = false;
  proto::Phase phase_ = proto::PHASE_STARTING;
  std::optional<Time> finished_at_;
  std::optional<Failure> failure_;
  // The first signal, and the count and the time of those that a person may have sent.
  int interruption_ = 0;
  int stop_requests_ = 0;
  Time last_stop_request_;
  // The workers have been asked to save.
  bool stopping_ = false;
};

}  // namespace kvtrain

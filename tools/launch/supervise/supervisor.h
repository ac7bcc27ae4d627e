#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tools/launch/supervise/job_process.h"
#include "tools/observe/scheduler_line.h"

namespace kvtrain {

// Sees one run of a job through: starts its processes, and replaces those that die.
class Supervisor {
 public:
  struct Outcome {
    absl::Status status;
    // The SIGINT or SIGTERM that ended it, or 0.
    int interruption = 0;
  };

  // Each restart is taken off `restarts_left`.
  Supervisor(const LaunchOptions& options, const FolderClaim& claim, int& restarts_left);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  // Ends what is left.
  ~Supervisor();

  Outcome Run();

 private:
  // A role and rank, and the process that has it now.
  struct Seat {
    // A process is kDead until the scheduler has heard so, and said whether the job goes on.
    enum State : uint8_t { kQueued, kRunning, kDead, kFinished, kGone };

    proto::Role role;
    int rank;
    State state = kQueued;
    std::unique_ptr<JobProcess> process;
    // A replacement that the scheduler has yet to show.
    bool awaits_entry = false;
    // The id that the scheduler has for the seat's last dead process. A worker's may not be that of
    // the launcher's child, which can be a script.
    uint64_t buried_pid = 0;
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

  bool IsOver() const;
  void StartQueued();
  void NoteExits();
  void OnExit(Seat& seat);
  void ConsultScheduler();
  void OnReport(const proto::StatusReport& report, Seat* mourned);
  void Replace(Seat& seat, bool job_can_go_on);
  void TidyAfterFinish();
  void LetWorkersSave();
  void Fail(Blame blame, absl::Status status);

  const LaunchOptions& options_;
  int& restarts_left_;
  TaskMaker tasks_;
  JobProcess::Context context_;
  // The scheduler's is the first.
  std::vector<Seat> seats_;
  std::optional<SchedulerLine> line_;
  // Whose obituary the open question is.
  Seat* mourned_ = nullptr;
  Time last_heard_ = Clock::now();
  Time last_woken_ = Clock::now();
  Time next_question_;
  Time next_reassurance_;
  proto::Phase phase_ = proto::PHASE_STARTING;
  std::optional<Time> finished_at_;
  std::optional<Failure> failure_;
  int interruption_ = 0;
};

}  // namespace kvtrain

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kvstore/base/ticker.h"
#include "tools/launch/process_slots.h"
#include "tools/launch/scaler.h"
#include "tools/launch/scheduler_client.h"

namespace kvtrain {

// Decides what each exit of a process means for the job: whether the process is replaced, the job
// goes on without it, or the job fails. It reports exits to the scheduler, and goes by the status
// that comes back. It never waits.
class Supervisor {
 public:
  // Each restart is taken off `restarts_left`. `size` is as in Scaler.
  Supervisor(const LaunchOptions& options, ProcessSlots& slots, int& restarts_left,
             proto::ScaleRequest& size);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Call it after each event of a process or of PollItems(), and several times a second.
  void Step();
  std::vector<zmq::pollitem_t> PollItems();
  // Call it after the launcher itself was paused, so that the silence is not held against others.
  void RestartTimeouts(Time now) { last_heard_ = last_progress_ = now; }
  // Sends the workers SIGTERM, so that they save and exit.
  void StopWorkers();
  // Closes the connection to the scheduler. After it, call NoteExits in place of Step.
  void Disconnect() { scheduler_.reset(); }
  void NoteExits();

  // Whether the job has failed, or all its workers have ended.
  bool IsOver() const;
  // The failure that is the likeliest root cause so far, if there is any.
  absl::Status status() const { return failure_ ? failure_->status : absl::OkStatus(); }
  bool knows_root_cause() const { return failure_ && failure_->certainty == Certainty::kCertain; }
  bool stopping() const { return stopping_; }
  // Whether any worker got beyond setting up.
  bool trained() const { return trained_; }
  Time last_progress() const { return last_progress_; }

 private:
  // How sure it is that a failure is the root cause, and not the effect of another.
  enum class Certainty : uint8_t { kPossible, kFromScheduler, kCertain };

  struct Failure {
    Certainty certainty;
    absl::Status status;
  };

  Duration Liveness() const;
  void StartQueued();
  void InspectProcesses();
  void RepeatSigterm(ProcessSlot& slot);
  void OnExit(ProcessSlot& slot);
  void PollScheduler();
  // Whether the status is of use only to the scaler, since any failure ends every process.
  bool OnlyScales() const;
  // `reported` is the slot whose exit the report answers, or null.
  void OnReport(const proto::StatusReport& report, ProcessSlot* reported);
  // Updates the slots from the report's entries. Returns the entry for `reported`, if it has one.
  const proto::StatusReport::Entry* MatchEntries(const proto::StatusReport& report,
                                                 const ProcessSlot* reported);
  void OnCrash(ProcessSlot& slot, const proto::StatusReport& report, bool had_finished);
  void OnLeft(ProcessSlot& slot);
  bool CanSpareWorker(const ProcessSlot& slot) const;
  void OnKilledAfterClose(ProcessSlot& slot);
  void Replace(ProcessSlot& slot, bool job_can_go_on);
  void CleanUpAfterFinish();
  void Fail(Certainty certainty, absl::Status status);

  const LaunchOptions& options_;
  ProcessSlots& slots_;
  int& restarts_left_;
  Scaler scaler_;
  // Set once the scheduler has printed its address.
  std::optional<SchedulerClient> scheduler_;
  // The slot whose exit has been reported to the scheduler, until the answer arrives.
  ProcessSlot* reported_ = nullptr;
  Time last_heard_ = Clock::now();
  Time next_query_;
  Ticker scale_queries_;
  Ticker inspections_;
  // A worker that has not registered yet has read some input since the last status query.
  bool reading_input_ = false;
  uint64_t progress_ = 0;
  Time last_progress_;
  bool trained_ = false;
  proto::Phase phase_ = proto::PHASE_STARTING;
  std::optional<Time> finished_at_;
  std::optional<Failure> failure_;
  bool stopping_ = false;
};

}  // namespace kvtrain

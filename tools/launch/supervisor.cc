#include "tools/launch/supervisor.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "tools/cli/console.h"

namespace kvtrain {
namespace {

constexpr Duration kQueryInterval = std::chrono::milliseconds(50);
constexpr Duration kScaleQueryInterval = std::chrono::milliseconds(500);
constexpr Duration kInspectionInterval = std::chrono::milliseconds(200);
constexpr Duration kMaxSchedulerSilence = std::chrono::seconds(10);
constexpr const char* kExitedWithoutClose =
    "exited without closing its store, so its last pushes may be lost";

bool AdmitsWorkers(const proto::StatusReport& report) {
  return std::ranges::any_of(report.nodes(), [](const auto& each) {
    return each.node().stage() == proto::STAGE_REPLACEABLE;
  });
}

}  // namespace

Supervisor::Supervisor(const LaunchOptions& options, ProcessSlots& slots, int& restarts_left,
                       proto::ScaleRequest& size)
    : options_(options),
      slots_(slots),
      restarts_left_(restarts_left),
      scaler_(slots, size),
      scale_queries_(kScaleQueryInterval, Clock::now()),
      inspections_(kInspectionInterval, Clock::now()) {}

Duration Supervisor::Liveness() const {
  return std::min(options_.timeout / 2, kMaxSchedulerSilence);
}

std::vector<zmq::pollitem_t> Supervisor::PollItems() {
  if (!scheduler_ || !scheduler_->waiting()) return {};
  return {scheduler_->PollItem()};
}

void Supervisor::Step() {
  NoteExits();
  if (inspections_.IsDue(Clock::now())) InspectProcesses();
  if (scheduler_) PollScheduler();
  if (finished_at_) CleanUpAfterFinish();
  if (!failure_) StartQueued();
  if (!scheduler_ && Clock::now() - last_heard_ >= options_.timeout) {
    Fail(Certainty::kPossible, absl::UnavailableError("the scheduler did not start"));
  }
}

bool Supervisor::IsOver() const {
  return failure_ || slots_.Count([](const ProcessSlot& slot) {
    return slot.is_worker() && slot.state < ProcessSlot::kFinished;
  }) == 0;
}

void Supervisor::StartQueued() {
  if (const auto& scheduler = slots_.scheduler().process;
      !scheduler_ && scheduler && !scheduler->address().empty()) {
    slots_.SetSchedulerAddress(scheduler->address());
    scheduler_.emplace(scheduler->address(), options_.secret);
    last_heard_ = Clock::now();
  }
  if (absl::Status started = slots_.StartQueued(); !started.ok()) {
    Fail(Certainty::kCertain, std::move(started));
  }
}

// The scheduler knows nothing of a process until that registers. So until then the launcher checks
// whether it is frozen, and whether it is still reading its input.
void Supervisor::InspectProcesses() {
  for (ProcessSlot& slot : slots_) {
    if (slot.state != ProcessSlot::kRunning) continue;
    const bool unregistered = slot.role == proto::ROLE_SCHEDULER ? !scheduler_ : slot.node_pid == 0;
    if (unregistered || slot.asked_to_stop || slot.dismissed || finished_at_)
      slot.process->Inspect();
    RepeatSigterm(slot);
    if (!unregistered) continue;
    reading_input_ |= slot.is_worker() && slot.process->TakeHasRead();
    if (restarts_left_ > 0 && slot.process->stopped_since() <= Clock::now() - Liveness()) {
      slot.process->Kill("has been frozen for " + InSeconds(Liveness()));
    }
  }
}

// A process that had no handler was not signalled. A dismissed worker may never have one.
void Supervisor::RepeatSigterm(ProcessSlot& slot) {
  if ((!slot.asked_to_stop && !slot.dismissed) || slot.process->handles_sigterm()) return;
  if (slot.dismissed && slot.is_worker()) return slot.process->Kill("was no longer needed");
  slot.process->Terminate(static_cast<pid_t>(slot.node_pid));
}

void Supervisor::NoteExits() {
  for (ProcessSlot& slot : slots_) {
    if (slot.state == ProcessSlot::kRunning && slot.process->ended()) OnExit(slot);
  }
}

void Supervisor::OnExit(ProcessSlot& slot) {
  const std::optional<int> status = slot.process->exit_status();
  const bool is_scheduler = slot.role == proto::ROLE_SCHEDULER;
  slot.state = ProcessSlot::kGone;
  slot.ended_at = Clock::now();
  if (slot.asked_to_stop && !slot.process->was_killed()) {
    if (status.value_or(0) != 0) slot.process->ShowOwnError();
    return;
  }
  if (status == 0) {
    slot.state = slot.is_worker() ? ProcessSlot::kExited : ProcessSlot::kFinished;
    if (is_scheduler && !finished_at_) finished_at_ = Clock::now();
    return;
  }
  // A scheduler that exits by itself has decided the job's outcome. Bad input is final too, except
  // from a replacement, which may only have started too late.
  const bool is_final = is_scheduler
                            ? status.has_value()
                            : status == kExitBadInput && !slot.is_unregistered_replacement();
  const bool may_have_left = slot.role == proto::ROLE_SERVER && slot.process->died_of_sigterm();
  if ((options_.shape.resilient() && !is_final) || may_have_left) {
    slot.state = ProcessSlot::kCrashed;
    if (is_scheduler && !finished_at_ && !IsOver()) Replace(slot, /*job_can_go_on=*/false);
    return;
  }
  const Certainty uncertain = is_scheduler ? Certainty::kFromScheduler : Certainty::kPossible;
  Fail(status == 1 ? uncertain : Certainty::kCertain, slot.process->AsError());
}

void Supervisor::PollScheduler() {
  const Time now = Clock::now();
  if (const auto answer = scheduler_->TakeAnswer(); answer && answer->ok()) {
    const bool is_news =
        (*answer)->phase() == proto::PHASE_RUNNING || reported_ != nullptr || !OnlyScales();
    if (is_news) OnReport(**answer, std::exchange(reported_, nullptr));
  }
  const auto ended = std::find_if(slots_.begin(), slots_.end(), [](const ProcessSlot& slot) {
    return slot.state == ProcessSlot::kCrashed || slot.state == ProcessSlot::kExited;
  });
  ProcessSlot& scheduler = slots_.scheduler();
  if (scheduler.state != ProcessSlot::kRunning) return;
  if (scheduler_->waiting()) {
    if ((options_.shape.resilient() || ended != slots_.end()) && now - last_heard_ >= Liveness()) {
      scheduler.process->Kill("has been silent for " + InSeconds(Liveness()));
    }
    return;
  }
  last_heard_ = now;
  if (now < next_query_) return;

  if (ended != slots_.end() && !failure_) {
    reported_ = &*ended;
    return scheduler_->ReportExit(
        ended->role, ended->rank,
        ended->state == ProcessSlot::kCrashed ? ended->process->Cause() : kExitedWithoutClose);
  }
  if (!OnlyScales() || scale_queries_.IsDue(now)) {
    next_query_ = now + kQueryInterval;
    proto::StatusQuery query;
    query.set_from_launcher(true);
    query.set_starting(std::exchange(reading_input_, false));
    scheduler_->QueryStatus(query);
  }
}

bool Supervisor::OnlyScales() const {
  return !options_.shape.resilient() && !stopping_ && phase_ != proto::PHASE_STARTING;
}

void Supervisor::OnReport(const proto::StatusReport& report, ProcessSlot* reported) {
  phase_ = report.phase();
  if (std::exchange(progress_, report.progress().any()) != report.progress().any()) {
    last_progress_ = Clock::now();
  }
  const proto::StatusReport::Entry* const entry = MatchEntries(report, reported);
  if (reported != nullptr && reported->state == ProcessSlot::kExited) {
    reported->state = ProcessSlot::kFinished;
    if (entry != nullptr && entry->lost()) {
      return Fail(Certainty::kCertain, absl::AbortedError(absl::StrCat(reported->process->name(),
                                                                       " ", kExitedWithoutClose)));
    }
  }
  if (reported != nullptr && reported->state == ProcessSlot::kCrashed) {
    if (reported->dismissed || (entry != nullptr && entry->left())) {
      OnLeft(*reported);
    } else if (!options_.shape.resilient() && phase_ != proto::PHASE_FINISHED) {
      return Fail(Certainty::kCertain, reported->process->AsError());
    }
  }
  if (phase_ == proto::PHASE_FAILED) {
    const bool starts_again = report.restartable() && restarts_left_ > 0;
    return starts_again ? Fail(Certainty::kCertain, absl::UnavailableError(report.detail()))
                        : Fail(Certainty::kFromScheduler, absl::AbortedError(report.detail()));
  }
  if (phase_ == proto::PHASE_FINISHED && !finished_at_) finished_at_ = Clock::now();
  if (phase_ == proto::PHASE_RUNNING && !stopping_) scaler_.OnReport(report, AdmitsWorkers(report));

  // A worker's command need not use the store. But once one worker has joined, the job would wait
  // in vain for those that have exited.
  const bool has_workers = std::ranges::any_of(
      report.nodes(), [](const auto& each) { return each.node().role() == proto::ROLE_WORKER; });
  for (const ProcessSlot& slot : slots_) {
    if (phase_ == proto::PHASE_STARTING && has_workers && slot.state == ProcessSlot::kFinished) {
      return Fail(Certainty::kCertain,
                  absl::AbortedError(slot.process->name() + " exited without joining the job"));
    }
  }
  if (reported == nullptr || reported->state != ProcessSlot::kCrashed || finished_at_) return;
  OnCrash(*reported, report,
          entry != nullptr && !entry->lost() && entry->node().phase() == proto::PHASE_FINISHED);
}

const proto::StatusReport::Entry* Supervisor::MatchEntries(const proto::StatusReport& report,
                                                           const ProcessSlot* reported) {
  const proto::StatusReport::Entry* of_reported = nullptr;
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    trained_ |= node.stage() != proto::STAGE_SETTING_UP;
    ProcessSlot* const found = slots_.Find(node);
    if (found == nullptr || !found->process || found->dead_pids.contains(node.pid())) continue;
    ProcessSlot& slot = *found;
    slot.node_pid = node.pid();
    slot.is_leaving = node.leaving();
    slot.has_stepped = node.step() > 0;
    if (&slot == reported) {
      of_reported = &entry;
    } else if (entry.lost() && slot.state == ProcessSlot::kRunning) {
      slot.process->Kill("fell silent and was given up");
    } else if (slot.state == ProcessSlot::kExited && node.phase() == proto::PHASE_FINISHED) {
      slot.state = ProcessSlot::kFinished;
    }
  }
  return of_reported;
}

void Supervisor::OnCrash(ProcessSlot& slot, const proto::StatusReport& report, bool had_finished) {
  if (had_finished && slot.process->was_killed()) return OnKilledAfterClose(slot);
  if (had_finished || slot.process->exit_status() == kExitBadInput) {
    return Fail(Certainty::kCertain, slot.process->AsError());
  }
  const bool running = phase_ == proto::PHASE_RUNNING;
  if (slot.is_worker() && slot.node_pid != 0 && running && !AdmitsWorkers(report) &&
      restarts_left_ > 0 && !stopping_) {
    // Heartbeats which show that a worker can be replaced may still be on their way.
    next_query_ = Clock::now() + kQueryInterval;
    if (Clock::now() - slot.ended_at < kExitGrace) return;
    return Fail(Certainty::kCertain, absl::UnavailableError(slot.process->DescribeEnd()));
  }
  // The scheduler would have failed the job if the server had had a last copy.
  Replace(slot, running && (!slot.is_worker() || CanSpareWorker(slot)));
}

bool Supervisor::CanSpareWorker(const ProcessSlot& slot) const {
  return options_.shape.required_workers() <= slots_.Count([&](const ProcessSlot& other) {
    return other.is_worker() && other.state != ProcessSlot::kGone && !other.dismissed &&
           &other != &slot;
  });
}

// A worker that the job cannot spare leaves only if there are restarts, and uses up none.
void Supervisor::OnLeft(ProcessSlot& slot) {
  slot.state = ProcessSlot::kGone;
  if (slot.dismissed || stopping_ || phase_ != proto::PHASE_RUNNING) return;
  const bool is_needed = slot.is_worker() && !CanSpareWorker(slot);
  PrintWarning(absl::StrCat(slot.process->name(), " has left the job; ",
                            is_needed ? "starting another" : "going on without it"));
  if (is_needed) slot.Refill();
}

// The worker's pushes have been applied, but a user's program may still have had results to write.
void Supervisor::OnKilledAfterClose(ProcessSlot& slot) {
  slot.state = ProcessSlot::kGone;
  const std::string what = slot.process->DescribeEnd() + ", after it had closed its store";
  if (options_.as_one_program || options_.shape.can_spare_workers()) {
    if (!finished_at_) PrintWarning(what);
  } else {
    Fail(Certainty::kCertain, absl::UnavailableError(what));
  }
}

void Supervisor::Replace(ProcessSlot& slot, bool job_can_go_on) {
  slot.state = ProcessSlot::kGone;
  if (restarts_left_ == 0 && !job_can_go_on)
    return Fail(Certainty::kCertain, slot.process->AsError());
  if (restarts_left_ == 0)
    return PrintWarning(slot.process->DescribeEnd() + "; going on without it");
  const int limit = options_.shape.max_restarts;
  PrintWarning(absl::StrCat(slot.process->DescribeEnd(), "; starting it again (restart ",
                            limit - --restarts_left_, " of ", limit, ")"));
  slot.Refill();
  if (slot.role == proto::ROLE_SCHEDULER) last_heard_ = Clock::now();
}

// The job has succeeded, but a worker's program may still fail after it has closed its store.
void Supervisor::CleanUpAfterFinish() {
  const bool overdue = options_.shape.resilient() && Clock::now() - *finished_at_ >= kLongExitGrace;
  const bool can_spare_workers = options_.shape.can_spare_workers();
  for (ProcessSlot& slot : slots_) {
    // Unless the job can spare workers, it has finished only because all of them took part.
    const bool too_late =
        slot.is_unregistered_replacement() && (can_spare_workers || !slot.is_worker());
    if (slot.state == ProcessSlot::kRunning && overdue &&
        (too_late || slot.process->stopped_since() <= Clock::now() - kExitGrace)) {
      slot.process->Kill(too_late ? "had no part in the end of the job" : "was frozen");
    }
    if (slot.state == ProcessSlot::kCrashed && slot.is_worker() && !too_late && !slot.dismissed &&
        !slot.is_leaving) {
      slot.process->was_killed() ? OnKilledAfterClose(slot)
                                 : Fail(Certainty::kCertain, slot.process->AsError());
    }
    if (slot.state == ProcessSlot::kCrashed || slot.state == ProcessSlot::kQueued)
      slot.state = ProcessSlot::kGone;
    if (slot.state == ProcessSlot::kExited) slot.state = ProcessSlot::kFinished;
  }
}

void Supervisor::StopWorkers() {
  stopping_ = true;
  last_progress_ = Clock::now();
  for (ProcessSlot& slot : slots_) {
    if (!slot.is_worker() || slot.state != ProcessSlot::kRunning) continue;
    slot.process->Terminate(static_cast<pid_t>(slot.node_pid));
    slot.asked_to_stop = true;
  }
}

void Supervisor::Fail(Certainty certainty, absl::Status status) {
  if (!failure_ || certainty > failure_->certainty) failure_ = {certainty, std::move(status)};
}

}  // namespace kvtrain

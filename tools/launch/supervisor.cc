#include "tools/launch/supervisor.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "kvstore/base/status.h"
#include "tools/cli/console.h"

namespace kvtrain {
namespace {

// How long processes get to end by themselves, once the job's outcome is clear.
constexpr Duration kGrace = std::chrono::seconds(1);
// The same, for those on other hosts and for a replacement that came too late.
constexpr Duration kLongGrace = std::chrono::seconds(3);
constexpr Duration kCheckInterval = std::chrono::milliseconds(100);
constexpr Duration kQuestionInterval = std::chrono::milliseconds(50);
constexpr Duration kInspectionInterval = std::chrono::milliseconds(200);
constexpr Duration kSignalEcho = std::chrono::milliseconds(50);
constexpr Duration kReassuranceInterval = std::chrono::seconds(1);
constexpr Duration kLongestSilence = std::chrono::seconds(10);
constexpr const char* kUnclosed =
    "exited without closing its store, so its last pushes may be lost";

}  // namespace

Supervisor::Supervisor(const LaunchOptions& options, const FolderClaim& claim, int& restarts_left)
    : options_(options),
      restarts_left_(restarts_left),
      tasks_(options, claim),
      context_{options, claim},
      inspections_(kInspectionInterval, Clock::now()) {
  seats_.push_back({proto::ROLE_SCHEDULER, 0});
  for (int rank = 0; rank < options.shape.servers; ++rank) {
    seats_.push_back({proto::ROLE_SERVER, rank});
  }
  for (int rank = 0; rank < options.shape.workers; ++rank) {
    seats_.push_back({proto::ROLE_WORKER, rank});
  }
}

template <typename Predicate>
int Supervisor::Count(Predicate predicate) const {
  return static_cast<int>(std::count_if(seats_.begin(), seats_.end(), predicate));
}

template <typename Done>
void Supervisor::WaitUntil(Time deadline, Done done) {
  const auto interrupted = [this] { return stopping_ ? stop_requests_ > 1 : interruption_ != 0; };
  while (!done() && !interrupted() && Clock::now() < deadline) Wait(deadline);
}

void Supervisor::Wait(Time deadline) {
  std::vector<zmq::pollitem_t> others;
  if (line_ && line_->waiting()) others.push_back(line_->PollItem());
  context_.group->Pump(std::min(deadline, Clock::now() + kCheckInterval), others);
  const Time now = Clock::now();
  if (const int signal = context_.group->TakeInterruption(); signal != 0) OnSignal(signal, now);

  // After a pause of the launcher itself, the silence was its own.
  if (now - std::exchange(last_woken_, now) > kGrace) last_heard_ = last_progress_ = now;
  if (now < next_reassurance_) return;
  next_reassurance_ = now + kReassuranceInterval;
  for (const Seat& seat : seats_) {
    if (seat.process) seat.process->Reassure();
  }
}

// A terminal that closes sends SIGHUP twice, and `timeout` repeats its signal at once. Neither
// means that the workers' save should be cut short.
void Supervisor::OnSignal(int signal, Time now) {
  if (interruption_ == 0) interruption_ = signal;
  if (signal == SIGHUP || now - last_stop_request_ < kSignalEcho) return;
  ++stop_requests_;
  last_stop_request_ = now;
}

Duration Supervisor::Liveness() const { return std::min(options_.timeout / 2, kLongestSilence); }

Supervisor::Outcome Supervisor::Run() {
  absl::StatusOr<std::unique_ptr<ProcessGroup>> group = ProcessGroup::Create();
  if (!group.ok()) return {group.status()};
  context_.group = *std::move(group);

  WaitUntil(kNever, [this] {
    Supervise();
    return IsOver();
  });
  if (interruption_ != 0 && !failure_) LetWorkersSave();
  // One failure soon brings down other processes, and any of them may be seen to exit first.
  line_.reset();
  WaitUntil(Clock::now() + kGrace, [this] {
    NoteExits();
    return stopping_ || context_.group->running() == 0 ||
           (failure_ && failure_->blame == Blame::kCertain);
  });
  Outcome outcome{.status = failure_ ? failure_->status : absl::OkStatus(), .trained = trained_};
  EndAll();
  outcome.interruption = interruption_;
  return outcome;
}

void Supervisor::Supervise() {
  NoteExits();
  if (inspections_.IsDue(Clock::now())) InspectProcesses();
  if (line_) ConsultScheduler();
  if (finished_at_) TidyAfterFinish();
  if (!failure_) StartQueued();
  if (!line_ && Clock::now() - last_heard_ >= options_.timeout) {
    Fail(Blame::kPossible, absl::UnavailableError("the scheduler did not start"));
  }
}

bool Supervisor::IsOver() const {
  return failure_ || Count([](const Seat& seat) {
                       return seat.is_worker() && seat.state < Seat::kFinished;
                     }) == 0;
}

void Supervisor::StartQueued() {
  if (const auto& scheduler = seats_.front().process;
      !line_ && scheduler && !scheduler->address().empty()) {
    tasks_.set_scheduler(scheduler->address());
    line_.emplace(scheduler->address(), options_.secret);
    last_heard_ = Clock::now();
  }
  const auto is_starting = [](const Seat& seat) {
    return seat.state == Seat::kRunning && !seat.process->started();
  };
  for (Seat& seat : seats_) {
    if (seat.state != Seat::kQueued || (seat.role != proto::ROLE_SCHEDULER && !line_)) continue;
    if (const Host* host = tasks_.HostOf(seat.role, seat.rank)) {
      const int there = Count([&](const Seat& other) {
        return is_starting(other) && tasks_.HostOf(other.role, other.rank)->name == host->name;
      });
      if (options_.cluster->IsCrowded(there, Count(is_starting))) continue;
    }
    auto process = JobProcess::Start(tasks_.Make(seat.role, seat.rank), context_);
    if (!process.ok()) return Fail(Blame::kCertain, process.status());
    seat.process = *std::move(process);
    seat.state = Seat::kRunning;
  }
}

// The scheduler knows nothing of a process until that registers, so the launcher watches it until
// then: whether it is frozen, and whether it gets on with reading its input.
void Supervisor::InspectProcesses() {
  for (Seat& seat : seats_) {
    if (seat.state != Seat::kRunning) continue;
    const bool unregistered = seat.role == proto::ROLE_SCHEDULER ? !line_ : seat.node_pid == 0;
    if (unregistered || seat.asked_to_stop || finished_at_) seat.process->Inspect();
    if (!unregistered) continue;
    starting_ |= seat.is_worker() && seat.process->TakeHasRead();
    if (restarts_left_ > 0 && seat.process->stopped_since() <= Clock::now() - Liveness()) {
      seat.process->Kill("has been frozen for " + InSeconds(Liveness()));
    }
  }
}

void Supervisor::NoteExits() {
  for (Seat& seat : seats_) {
    if (seat.state == Seat::kRunning && seat.process->ended()) OnExit(seat);
  }
}

void Supervisor::OnExit(Seat& seat) {
  const std::optional<int> status = seat.process->exit_status();
  const bool is_scheduler = seat.role == proto::ROLE_SCHEDULER;
  seat.state = Seat::kGone;
  seat.ended_at = Clock::now();
  if (seat.asked_to_stop && !seat.process->vanished()) {
    if (status.value_or(0) != 0) seat.process->ShowOwnError();
    return;
  }
  if (status == 0) {
    seat.state = seat.is_worker() ? Seat::kExited : Seat::kFinished;
    if (is_scheduler && !finished_at_) finished_at_ = Clock::now();
    return;
  }
  // A scheduler that exits by itself gives the job's verdict. A replacement may just be too late.
  const bool is_verdict =
      is_scheduler ? status.has_value() : status == kExitBadInput && !seat.awaits_entry();
  if (options_.shape.resilient() && !is_verdict) {
    seat.state = Seat::kDead;
    if (is_scheduler && !finished_at_ && !IsOver()) Replace(seat, /*job_can_go_on=*/false);
    return;
  }
  const Blame doubtful = is_scheduler ? Blame::kSchedulersAccount : Blame::kPossible;
  Fail(status == 1 ? doubtful : Blame::kCertain, seat.process->Explain());
}

void Supervisor::ConsultScheduler() {
  const Time now = Clock::now();
  if (const auto answer = line_->TakeAnswer(); answer && answer->ok()) {
    OnReport(**answer, std::exchange(mourned_, nullptr));
  }
  const bool resilient = options_.shape.resilient();
  Seat& scheduler = seats_.front();
  if (scheduler.state != Seat::kRunning) return;
  if (line_->waiting()) {
    if ((resilient || mourned_ != nullptr) && now - last_heard_ >= Liveness()) {
      scheduler.process->Kill("has been silent for " + InSeconds(Liveness()));
    }
    return;
  }
  last_heard_ = now;
  if (now < next_question_) return;

  const auto ended = std::find_if(seats_.begin(), seats_.end(), [](const Seat& seat) {
    return seat.state == Seat::kDead || seat.state == Seat::kExited;
  });
  if (ended != seats_.end() && !failure_) {
    mourned_ = &*ended;
    return line_->Mourn(ended->role, ended->rank,
                        ended->state == Seat::kDead ? ended->process->Cause() : kUnclosed);
  }
  if (resilient || stopping_ || phase_ == proto::PHASE_STARTING) {
    next_question_ = now + kQuestionInterval;
    proto::StatusQuery query;
    query.set_starting(std::exchange(starting_, false));
    line_->Ask(query);
  }
}

void Supervisor::OnReport(const proto::StatusReport& report, Seat* mourned) {
  phase_ = report.phase();
  if (std::exchange(progress_, report.progress().any()) != report.progress().any()) {
    last_progress_ = Clock::now();
  }
  const proto::StatusReport::Entry* const entry = MatchEntries(report, mourned);
  if (mourned != nullptr && mourned->state == Seat::kExited) {
    mourned->state = Seat::kFinished;
    if (entry != nullptr && entry->lost()) {
      return Fail(Blame::kCertain,
                  absl::AbortedError(absl::StrCat(mourned->process->name(), " ", kUnclosed)));
    }
  }
  if (phase_ == proto::PHASE_FAILED) {
    const bool starts_again = report.restartable() && restarts_left_ > 0;
    return starts_again ? Fail(Blame::kCertain, absl::UnavailableError(report.detail()))
                        : Fail(Blame::kSchedulersAccount, absl::AbortedError(report.detail()));
  }
  if (phase_ == proto::PHASE_FINISHED && !finished_at_) finished_at_ = Clock::now();

  // A command need not use the store. But if one worker does, it waits for those that have gone.
  const bool has_workers = std::ranges::any_of(
      report.nodes(), [](const auto& each) { return each.node().role() == proto::ROLE_WORKER; });
  for (const Seat& seat : seats_) {
    if (phase_ == proto::PHASE_STARTING && has_workers && seat.state == Seat::kFinished) {
      return Fail(Blame::kCertain,
                  absl::AbortedError(seat.process->name() + " exited without joining the job"));
    }
  }
  if (mourned == nullptr || mourned->state != Seat::kDead || finished_at_) return;
  OnDeath(*mourned, report,
          entry != nullptr && !entry->lost() && entry->node().phase() == proto::PHASE_FINISHED);
}

const proto::StatusReport::Entry* Supervisor::MatchEntries(const proto::StatusReport& report,
                                                           const Seat* mourned) {
  const proto::StatusReport::Entry* of_mourned = nullptr;
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    trained_ |= node.stage() != proto::STAGE_SETTING_UP;
    const bool is_worker = node.role() == proto::ROLE_WORKER;
    const size_t index = 1 + (is_worker ? options_.shape.servers : 0) + size_t{node.rank()};
    if (node.role() == proto::ROLE_SCHEDULER || !node.has_rank() || index >= seats_.size())
      continue;
    Seat& seat = seats_[index];
    if (seat.dead_pids.contains(node.pid())) continue;
    seat.node_pid = node.pid();
    if (&seat == mourned) {
      of_mourned = &entry;
    } else if (entry.lost() && seat.state == Seat::kRunning) {
      seat.process->Kill("fell silent and was given up");
    } else if (seat.state == Seat::kExited && node.phase() == proto::PHASE_FINISHED) {
      seat.state = Seat::kFinished;
    }
  }
  return of_mourned;
}

void Supervisor::OnDeath(Seat& seat, const proto::StatusReport& report, bool had_finished) {
  if (had_finished && seat.process->vanished()) return OnKilledAfterClose(seat);
  if (had_finished || seat.process->exit_status() == kExitBadInput) {
    return Fail(Blame::kCertain, seat.process->Explain());
  }
  const bool running = phase_ == proto::PHASE_RUNNING;
  const bool replaceable = std::ranges::any_of(report.nodes(), [](const auto& each) {
    return each.node().stage() == proto::STAGE_REPLACEABLE;
  });
  if (seat.is_worker() && seat.node_pid != 0 && running && !replaceable && restarts_left_ > 0 &&
      !stopping_) {
    // The heartbeats that say otherwise may be on their way.
    next_question_ = Clock::now() + kQuestionInterval;
    if (Clock::now() - seat.ended_at < kGrace) return;
    return Fail(Blame::kCertain, absl::UnavailableError(seat.process->ExitReport()));
  }
  const int other_workers = Count([&](const Seat& other) {
    return other.is_worker() && other.state != Seat::kGone && &other != &seat;
  });
  const bool can_spare = seat.is_worker() ? other_workers >= options_.shape.required_workers()
                                          : options_.shape.replicas > 1;
  Replace(seat, running && can_spare);
}

// Its pushes are in, but a user's program may have had results to write.
void Supervisor::OnKilledAfterClose(Seat& seat) {
  seat.state = Seat::kGone;
  const std::string what = seat.process->ExitReport() + ", after it had closed its store";
  if (options_.as_one_program || options_.shape.required_workers() < options_.shape.workers) {
    if (!finished_at_) PrintWarning(what);
  } else {
    Fail(Blame::kCertain, absl::UnavailableError(what));
  }
}

void Supervisor::Replace(Seat& seat, bool job_can_go_on) {
  seat.state = Seat::kGone;
  if (restarts_left_ == 0 && !job_can_go_on) return Fail(Blame::kCertain, seat.process->Explain());
  if (restarts_left_ == 0)
    return PrintWarning(seat.process->ExitReport() + "; going on without it");
  const int most = options_.shape.max_restarts;
  PrintWarning(absl::StrCat(seat.process->ExitReport(), "; starting it again (restart ",
                            most - --restarts_left_, " of ", most, ")"));
  seat.state = Seat::kQueued;
  seat.is_replacement = true;
  seat.asked_to_stop = false;
  // A first heartbeat may outlive its sender, and register it after this.
  seat.dead_pids.insert(
      {std::exchange(seat.node_pid, 0), static_cast<uint64_t>(seat.process->pid())});
  if (seat.role == proto::ROLE_SCHEDULER) last_heard_ = Clock::now();
}

// The job has succeeded, but a worker's program may still fail after it has closed its store.
void Supervisor::TidyAfterFinish() {
  const bool overdue = options_.shape.resilient() && Clock::now() - *finished_at_ >= kLongGrace;
  const bool can_spare_workers = options_.shape.required_workers() < options_.shape.workers;
  for (Seat& seat : seats_) {
    // Unless the job can spare workers, it has finished only because all of them took part.
    const bool too_late = seat.awaits_entry() && (can_spare_workers || !seat.is_worker());
    if (seat.state == Seat::kRunning && overdue &&
        (too_late || seat.process->stopped_since() <= Clock::now() - kGrace)) {
      seat.process->Kill(too_late ? "had no part in the end of the job" : "was frozen");
    }
    if (seat.state == Seat::kDead && seat.is_worker() && !too_late) {
      seat.process->vanished() ? OnKilledAfterClose(seat)
                               : Fail(Blame::kCertain, seat.process->Explain());
    }
    if (seat.state == Seat::kDead || seat.state == Seat::kQueued) seat.state = Seat::kGone;
    if (seat.state == Seat::kExited) seat.state = Seat::kFinished;
  }
}

// A save takes all workers, so it is waited for only if all of them handle the signal. A
// replacement that has yet to set its handler hears of the stop from the others.
void Supervisor::LetWorkersSave() {
  stopping_ = true;
  for (Seat& seat : seats_) {
    if (!seat.is_worker() || seat.state != Seat::kRunning) continue;
    seat.process->Terminate(static_cast<pid_t>(seat.node_pid));
    seat.asked_to_stop = true;
  }
  const auto is_saving = [](const Seat& seat) {
    return seat.asked_to_stop && seat.state == Seat::kRunning && seat.process->heeds();
  };
  const auto is_deaf = [](const Seat& seat) {
    return seat.asked_to_stop && !seat.is_replacement && !seat.process->heeds();
  };
  if (interruption_ == SIGINT && Count(is_saving) > 0 && Count(is_deaf) == 0) {
    PrintWarning("letting the workers save; a second Ctrl-C ends them at once");
  }
  last_progress_ = Clock::now();
  WaitUntil(kNever, [&] {
    Supervise();
    return Count(is_saving) == 0 || Count(is_deaf) > 0 ||
           Clock::now() - last_progress_ >= options_.timeout;
  });
  if (stop_requests_ < 2 && Count(is_saving) > 0 && Count(is_deaf) == 0) {
    PrintWarning("ending the workers, which have made no progress for " +
                 InSeconds(options_.timeout));
  }
}

void Supervisor::EndAll() {
  for (const Seat& seat : seats_) {
    if (seat.process) seat.process->Release();
  }
  // An agent exits only after its process, so that nothing is left when the launcher returns.
  const Time deadline = Clock::now() + kLongGrace;
  while (options_.cluster && context_.group->running() > 0 && Clock::now() < deadline) {
    context_.group->Pump(deadline);
  }
  context_.group->End();
  // A signal that came meanwhile must keep the job from being started again.
  if (const int signal = context_.group->TakeInterruption(); signal != 0)
    OnSignal(signal, Clock::now());
  context_.group.reset();
}

void Supervisor::Fail(Blame blame, absl::Status status) {
  if (!failure_ || blame > failure_->blame) failure_ = {blame, std::move(status)};
}

}  // namespace kvtrain

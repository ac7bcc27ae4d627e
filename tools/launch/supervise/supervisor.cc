#include "tools/launch/supervise/supervisor.h"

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
constexpr Duration kReassuranceInterval = std::chrono::seconds(1);
constexpr Duration kLongestSilence = std::chrono::seconds(10);

}  // namespace

Supervisor::Supervisor(const LaunchOptions& options, const FolderClaim& claim, int& restarts_left)
    : options_(options),
      restarts_left_(restarts_left),
      tasks_(options, claim),
      context_{options, claim} {
  seats_.push_back({proto::ROLE_SCHEDULER, 0});
  for (int rank = 0; rank < options.shape.servers; ++rank) {
    seats_.push_back({proto::ROLE_SERVER, rank});
  }
  for (int rank = 0; rank < options.shape.workers; ++rank) {
    seats_.push_back({proto::ROLE_WORKER, rank});
  }
}

Supervisor::~Supervisor() {
  if (!context_.group) return;
  for (const Seat& seat : seats_) {
    if (seat.process) seat.process->Release();
  }
  // An agent exits only after its process, so that nothing is left when the launcher returns.
  const Time deadline = Clock::now() + kLongGrace;
  while (options_.cluster && context_.group->running() > 0 && Clock::now() < deadline) {
    context_.group->Pump(deadline);
  }
  context_.group.reset();
}

template <typename Predicate>
int Supervisor::Count(Predicate predicate) const {
  return static_cast<int>(std::count_if(seats_.begin(), seats_.end(), predicate));
}

template <typename Done>
void Supervisor::WaitUntil(Time deadline, Done done) {
  while (!done() && interruption_ == 0 && Clock::now() < deadline) Wait(deadline);
}

void Supervisor::Wait(Time deadline) {
  std::vector<zmq::pollitem_t> others;
  if (line_ && line_->waiting()) others.push_back(line_->PollItem());
  context_.group->Pump(std::min(deadline, Clock::now() + kCheckInterval), others);
  interruption_ = context_.group->TakeInterruption();

  const Time now = Clock::now();
  // After a pause of the launcher itself, the silence was its own.
  if (now - std::exchange(last_woken_, now) > kGrace) last_heard_ = now;
  if (now < next_reassurance_) return;
  next_reassurance_ = now + kReassuranceInterval;
  for (const Seat& seat : seats_) {
    if (seat.process) seat.process->Reassure();
  }
}

Supervisor::Outcome Supervisor::Run() {
  absl::StatusOr<std::unique_ptr<ProcessGroup>> group = ProcessGroup::Create();
  if (!group.ok()) return {group.status()};
  context_.group = *std::move(group);

  const Time start_deadline = Clock::now() + options_.timeout;
  StartQueued();
  WaitUntil(kNever, [&] {
    NoteExits();
    if (line_) ConsultScheduler();
    if (finished_at_) TidyAfterFinish();
    if (!failure_) StartQueued();
    if (!line_ && Clock::now() >= start_deadline) {
      Fail(Blame::kPossible, absl::DeadlineExceededError("the scheduler did not start"));
    }
    return IsOver();
  });
  // One failure soon brings down other processes, and any of them may be seen to exit first.
  line_.reset();
  WaitUntil(Clock::now() + kGrace, [this] {
    NoteExits();
    return context_.group->running() == 0 || (failure_ && failure_->blame == Blame::kCertain);
  });

  const int interruption = interruption_;
  if (interruption == SIGTERM && !failure_) LetWorkersSave();
  return {failure_ ? failure_->status : absl::OkStatus(), interruption};
}

bool Supervisor::IsOver() const {
  return failure_ || Count([](const Seat& seat) {
                       return seat.role == proto::ROLE_WORKER && seat.state < Seat::kFinished;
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

void Supervisor::NoteExits() {
  for (Seat& seat : seats_) {
    if (seat.state == Seat::kRunning && seat.process->ended()) OnExit(seat);
  }
}

void Supervisor::OnExit(Seat& seat) {
  const std::optional<int> status = seat.process->exit_status();
  const bool is_scheduler = seat.role == proto::ROLE_SCHEDULER;
  seat.state = status == 0 ? Seat::kFinished : Seat::kGone;
  if (status == 0) {
    if (is_scheduler && !finished_at_) finished_at_ = Clock::now();
    return;
  }
  // A scheduler that exits by itself gives the job's verdict. A replacement may just be too late.
  const bool is_verdict = is_scheduler ? status.has_value() || tasks_.scheduler().empty()
                                       : status == kExitBadInput && !seat.awaits_entry;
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
    last_heard_ = now;
    OnReport(**answer, std::exchange(mourned_, nullptr));
  }
  const bool resilient = options_.shape.resilient();
  const Duration liveness = std::min(options_.timeout / 2, kLongestSilence);
  Seat& scheduler = seats_.front();
  if (scheduler.state != Seat::kRunning) return;
  if (resilient && now - last_heard_ >= liveness) {
    scheduler.process->Kill("has been silent for " + InSeconds(liveness));
  }
  if (line_->waiting()) return;

  const auto dead = std::find_if(seats_.begin(), seats_.end(),
                                 [](const Seat& seat) { return seat.state == Seat::kDead; });
  if (dead != seats_.end() && !failure_) {
    mourned_ = &*dead;
    return line_->Mourn(dead->role, dead->rank, dead->process->Cause());
  }
  const bool suspects_absence =
      phase_ == proto::PHASE_STARTING &&
      Count([](const Seat& seat) { return seat.state == Seat::kFinished; }) > 0;
  if ((resilient || suspects_absence) && now >= next_question_) {
    next_question_ = now + kCheckInterval / 2;
    line_->Ask();
  }
}

void Supervisor::OnReport(const proto::StatusReport& report, Seat* mourned) {
  phase_ = report.phase();
  if (phase_ == proto::PHASE_FAILED) {
    return Fail(Blame::kSchedulersAccount, absl::AbortedError(report.detail()));
  }
  if (phase_ == proto::PHASE_FINISHED && !finished_at_) finished_at_ = Clock::now();

  bool has_workers = false;
  bool mourned_had_finished = false;
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    const bool is_worker = node.role() == proto::ROLE_WORKER;
    has_workers |= is_worker;
    const size_t index = 1 + (is_worker ? options_.shape.servers : 0) + size_t{node.rank()};
    if (node.role() == proto::ROLE_SCHEDULER || !node.has_rank() || index >= seats_.size())
      continue;
    Seat& seat = seats_[index];
    if (node.pid() == seat.buried_pid) continue;
    seat.awaits_entry = false;
    if (&seat == mourned) {
      seat.buried_pid = node.pid();
      mourned_had_finished = is_worker && !entry.lost() && node.phase() == proto::PHASE_FINISHED;
    } else if (entry.lost() && seat.state == Seat::kRunning) {
      seat.process->Kill("fell silent and was given up");
    }
  }

  // A command need not use the store. But if one worker does, it waits for those that have gone.
  for (const Seat& seat : seats_) {
    if (phase_ == proto::PHASE_STARTING && has_workers && seat.state == Seat::kFinished) {
      return Fail(Blame::kCertain,
                  absl::AbortedError(seat.process->name() + " exited without joining the job"));
    }
  }
  if (mourned == nullptr || mourned->state != Seat::kDead || finished_at_) return;
  if (mourned_had_finished && mourned->process->vanished()) {
    mourned->state = Seat::kGone;
    return PrintWarning(mourned->process->Obituary() + ", after its part was done");
  }
  if (mourned_had_finished || mourned->process->exit_status() == kExitBadInput) {
    return Fail(Blame::kCertain, mourned->process->Explain());
  }
  const int other_workers = Count([&](const Seat& seat) {
    return seat.role == proto::ROLE_WORKER && seat.state != Seat::kGone && &seat != mourned;
  });
  const bool can_spare = mourned->role == proto::ROLE_SERVER
                             ? options_.shape.replicas > 1
                             : other_workers >= options_.shape.least_workers();
  Replace(*mourned, phase_ == proto::PHASE_RUNNING && can_spare);
}

void Supervisor::Replace(Seat& seat, bool job_can_go_on) {
  seat.state = Seat::kGone;
  if (restarts_left_ == 0 && !job_can_go_on) return Fail(Blame::kCertain, seat.process->Explain());
  if (restarts_left_ == 0) return PrintWarning(seat.process->Obituary() + "; going on without it");
  const int most = options_.shape.max_restarts;
  PrintWarning(absl::StrCat(seat.process->Obituary(), "; starting it again (restart ",
                            most - --restarts_left_, " of ", most, ")"));
  seat.state = Seat::kQueued;
  seat.awaits_entry = true;
  if (seat.role == proto::ROLE_SCHEDULER) last_heard_ = Clock::now();
}

// The job has succeeded, but a worker's program may still fail after it has closed its store.
void Supervisor::TidyAfterFinish() {
  if (!options_.shape.resilient()) return;
  const bool overdue = Clock::now() - *finished_at_ >= kLongGrace;
  for (Seat& seat : seats_) {
    if (seat.state == Seat::kRunning && overdue && (seat.awaits_entry || seat.process->stopped())) {
      seat.process->Kill("had no part in the end of the job");
    }
    if (seat.state == Seat::kDead && seat.role == proto::ROLE_WORKER && !seat.awaits_entry &&
        !seat.process->vanished()) {
      Fail(Blame::kCertain, seat.process->Explain());
    }
    if (seat.state == Seat::kDead || seat.state == Seat::kQueued) seat.state = Seat::kGone;
  }
}

// A save takes all workers, so it is waited for only if all of them handle the signal.
void Supervisor::LetWorkersSave() {
  std::vector<JobProcess*> workers;
  for (const Seat& seat : seats_) {
    if (seat.role != proto::ROLE_WORKER || seat.state != Seat::kRunning) continue;
    seat.process->Terminate();
    workers.push_back(seat.process.get());
  }
  interruption_ = 0;
  WaitUntil(Clock::now() + options_.timeout, [&] {
    return std::ranges::all_of(workers, &JobProcess::ended) ||
           !std::ranges::all_of(workers, &JobProcess::heeds);
  });
}

void Supervisor::Fail(Blame blame, absl::Status status) {
  if (!failure_ || blame > failure_->blame) failure_ = {blame, std::move(status)};
}

}  // namespace kvtrain

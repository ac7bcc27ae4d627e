#include "tests/sim/cluster.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "tests/sim/auditor.h"
#include "tests/sim/blocking_worker.h"
#include "tests/sim/process.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFaultyPeriod = 2min;
// The longest freezes and cuts: one is below the liveness period of 10 s, and one is above it.
constexpr Duration kShortFault = 3s;
constexpr Duration kLongFault = 25s;
const JobShape kLargestJob{.workers = 64, .servers = 16};
// The address from which exit reports come, as from a launcher.
constexpr size_t kLauncher = SIZE_MAX;

JobShape PickShape(Random& random, const Workload& workload) {
  const bool large = workload.workers > 8 || random.Below(50) == 0;
  JobShape shape{.workers = static_cast<int>(workload.workers),
                 .servers = static_cast<int>(1 + random.Below(large ? kLargestJob.servers : 4)),
                 .max_restarts = 1};
  if (shape.workers == kLargestJob.workers) shape.servers = kLargestJob.servers;
  shape.partitions = shape.servers + static_cast<int>(random.Below(5));
  shape.replicas = shape.servers > 1 && random.Below(5) > 0 ? 2 : 1;
  if (workload.elastic) shape.min_workers = 1 + random.Below(shape.workers);
  return shape;
}

// Leaves room for more servers, and starts with fewer workers if the workload allows that.
JobShape MakeResizable(JobShape shape, Random random, const Workload& workload) {
  shape.max_servers = shape.servers + static_cast<int>(random.Below(4));
  shape.partitions = *shape.max_servers + static_cast<int>(random.Below(8));
  if (!workload.grows) return shape;
  shape.max_workers = shape.workers;
  const int spare = shape.workers - shape.required_workers();
  shape.workers -= static_cast<int>(random.Below(spare + 1));
  return shape;
}

class Simulation {
 public:
  Simulation(uint64_t seed, Workload workload)
      : world_{Random(seed).Fork(1), FaultyNetwork(Random(seed).Fork(2), tally_), auditor_, tally_},
        workload_(std::move(workload)),
        resizes_left_(Resizes(seed) ? 1 + Random(seed).Fork(5).Below(8) : 0),
        shape_(resizes_left_ > 0 ? MakeResizable(PickShape(world_.random, workload_),
                                                 Random(seed).Fork(6), workload_)
                                 : PickShape(world_.random, workload_)),
        faults_left_(world_.random.Below(12)),
        fault_interval_(20ms * (1 << world_.random.Below(10))) {
    workload_.options.byte_budget = size_t{1} << world_.random.Below(18);
    workload_.options.on_warning = [](const std::string& /*warning*/) {};
    workload_.options.timeout = std::chrono::duration_cast<std::chrono::milliseconds>(kTimeout);
    world_.server_threads = 1 + Random(seed).Fork(4).Below(3);
    world_.crash_primary = std::bind_front(&Simulation::CrashPrimary, this);
    scheduler_.emplace(world_, shape_, disk_);
    for (int rank = 0; rank < shape_.servers; ++rank) Start(proto::ROLE_SERVER, rank);
    for (int rank = 0; rank < shape_.workers; ++rank) Start(proto::ROLE_WORKER, rank);
    for (int rank = shape_.workers; rank < shape_.worker_ranks(); ++rank) {
      ++tally_["added workers"];
      After(world_.UpTo(2s), [this, rank] { Start(proto::ROLE_WORKER, rank); });
    }
    if (resizes_left_ > 0) After(world_.UpTo(1s), [this] { ResizeServers(); });
    After(300ms + world_.UpTo(fault_interval_), [this] { InjectFault(); });
    After(kFaultyPeriod, [this] {
      world_.network.Heal();
      faults_left_ = faults_in_calls_left_ = 0;
    });
    After(3 * kTimeout, [] { FAIL() << "the job does not end"; });
  }

  Outcome Run() {
    while (!scheduler_->core().outcome() && !testing::Test::HasFailure()) TakeNextEvent();
    const absl::Status outcome = scheduler_->core().outcome().value_or(absl::OkStatus());
    if (!outcome.ok()) {
      ++tally_["jobs that lost a last copy"];
      EXPECT_ERROR(outcome, "it had the last copy");
      EXPECT_TRUE(HasLostAPartition()) << outcome;
    }
    return {outcome.ok(), tally_, world_.network.trace()};
  }

 private:
  void TakeNextEvent() {
    Process* due = &*scheduler_;
    Time next = due->NextTurn();
    for (const auto& node : nodes_) {
      if (const Time turn = node->NextTurn(); turn < next)
        std::tie(due, next) = std::pair(&*node, turn);
    }
    const Time arrival = world_.network.NextArrival();
    const Time timer = timers_.empty() ? kNever : timers_.begin()->first;
    world_.now = std::max(world_.now, std::min({next, arrival, timer}));
    if (next <= world_.now) {
      due->TakeTurn();
      due == &*scheduler_ ? AfterSchedulerTurn() : AfterTurn(static_cast<NodeProcess&>(*due));
    } else if (timer <= world_.now) {
      timers_.extract(timers_.begin()).mapped()();
    } else if (auto delivery = world_.network.Receive(world_.now); delivery->to != kLauncher) {
      Process& receiver = delivery->to == kScheduler ? static_cast<Process&>(*scheduler_)
                                                     : *nodes_[delivery->to - 1];
      receiver.Deliver(*std::move(delivery));
    }
  }

  void After(Duration delay, std::function<void()> action) {
    timers_.emplace(world_.now + delay, std::move(action));
  }

  void Start(proto::Role role, size_t rank) {
    const size_t number = nodes_.size() + 1;
    if (role == proto::ROLE_SERVER) {
      if (FindServer(rank) != nullptr) return;
      auto server = std::make_unique<ServerProcess>(world_, number, rank, workload_);
      auditor_.AddServer(*server);
      nodes_.push_back(std::move(server));
    } else {
      std::unique_ptr<WorkerProcess> worker;
      if (workload_.program) {
        worker = std::make_unique<BlockingWorker>(world_, number, rank, workload_);
      } else {
        worker = std::make_unique<ScriptedWorker>(world_, number, rank, workload_);
      }
      auditor_.AddWorker(*worker);
      nodes_.push_back(std::move(worker));
    }
  }

  NodeProcess* FindServer(size_t rank) const {
    const auto found = std::ranges::find_if(nodes_, [rank](const auto& node) {
      return node->alive() && node->role() == proto::ROLE_SERVER && node->rank() == rank;
    });
    return found == nodes_.end() ? nullptr : found->get();
  }

  // Starts a server with a free rank, or asks the one that has the rank to leave.
  void ResizeServers() {
    if (--resizes_left_ > 0) After(world_.UpTo(2 * fault_interval_), [this] { ResizeServers(); });
    const size_t rank = world_.random.Below(shape_.server_ranks());
    NodeProcess* const server = FindServer(rank);
    if (server == nullptr) {
      ++tally_["added servers"];
      Start(proto::ROLE_SERVER, rank);
    } else if (IsMember(*server)) {
      server->Leave();
    }
  }

  // The scheduler's state is unsynced so briefly that a crash at a random time would seldom lose
  // it.
  void AfterSchedulerTurn() {
    if (scheduler_->is_writing() && faults_left_ > 0 && world_.Chance(30)) {
      --faults_left_;
      CrashScheduler();
    }
    if (!disk_ || std::exchange(epoch_, disk_->membership().epoch()) == disk_->membership().epoch())
      return;
    DisturbHandover();
    DisturbMove();
  }

  // Crashes the source or the destination of a partition that has begun to move, if the job can
  // spare it.
  void DisturbMove() {
    const proto::Membership& job = disk_->membership();
    const auto begun = std::ranges::find_if(job.placements(), [&](const proto::Placement& each) {
      return each.has_destination() && each.learner_since() == job.epoch();
    });
    if (begun == job.placements().end() || faults_in_calls_left_ == 0 || !world_.Chance(4)) return;
    --faults_in_calls_left_;
    const auto rank = static_cast<int>(world_.Chance(2) ? begun->primary() : begun->learner());
    After(world_.UpTo(100ms), [this, &server = *nodes_[job.server_incarnations(rank) - 1]] {
      if (!scheduler_->alive() || !server.alive() || server.outcome()) return;
      CrashNode(server);
      if (!server.alive())
        ++tally_[shape_.replicas > 1 ? "crashes in a move" : "crashes in a move without replicas"];
    });
  }

  // Handovers are as brief, so a fault is aimed at one of their servers, or at the scheduler.
  void DisturbHandover() {
    const proto::Membership& job = disk_->membership();
    const auto begun =
        std::ranges::find(job.placements(), job.epoch(), &proto::Placement::handover_since);
    if (begun == job.placements().end() || faults_in_calls_left_ == 0 || world_.Chance(2)) return;
    --faults_in_calls_left_;
    const auto rank = static_cast<int>(world_.Chance(2) ? begun->primary() : begun->backup());
    After(world_.UpTo(50ms), [this, &server = *nodes_[job.server_incarnations(rank) - 1]] {
      if (!scheduler_->alive() || !server.alive() || server.outcome()) return;
      world_.Chance(5) ? CrashScheduler() : InjectFault(server);
    });
  }

  // Faults at random times would too seldom fall within a gather, a save or a load.
  void DisturbCall() {
    if (faults_in_calls_left_ > 0 && scheduler_->alive() && world_.Chance(60 * workload_.workers)) {
      --faults_in_calls_left_;
      After(Duration::zero(), [this] { InjectNodeFault(); });
    }
    if (!world_.Chance(20 * workload_.workers)) return;
    // A frozen process that the job has given up wakes, and goes on with an earlier save or load.
    for (const auto& node : nodes_) {
      if (!IsMember(*node)) node->Thaw();
    }
  }

  void AfterTurn(NodeProcess& node) {
    if (node.activity() != nullptr) DisturbCall();
    if (!node.outcome() || (disk_ && HasEnded(disk_->phase()))) return;
    if (node.leaving() && !IsMember(node)) {
      if (node.outcome()->ok()) ++tally_[absl::StrCat(RoleName(node.role()), "s that left")];
      return OnExit(node);
    }
    if (node.outcome()->ok()) return;
    // A replacement is refused if the worker that crashed had already finished.
    if (absl::StrContains(node.outcome()->message(), "the job already has") &&
        node.role() == proto::ROLE_WORKER) {
      return node.Crash();
    }
    ASSERT_TRUE(MayBeLost(node) && !IsMember(node)) << *node.outcome();
    ++tally_[absl::StrCat("fenced ", RoleName(node.role()), "s")];
    OnExit(node);
  }

  bool MayBeLost(const NodeProcess& node) const {
    return node.role() == proto::ROLE_WORKER ? workload_.elastic : shape_.replicas > 1;
  }

  bool IsMember(const NodeProcess& node) const {
    return disk_ && std::any_of(disk_->members().begin(), disk_->members().end(), [&](auto& each) {
             return each.node().incarnation() == node.number() && each.loss().empty();
           });
  }

  // Whether some partition has no copy on a live server, if process `victim` is counted as dead.
  bool HasLostAPartition(size_t victim = 0) const {
    const proto::Membership& job = disk_->membership();
    const auto lives = [&](uint32_t rank) {
      const size_t number = job.server_incarnations(static_cast<int>(rank));
      return number != victim && nodes_[number - 1]->alive();
    };
    return std::any_of(job.placements().begin(), job.placements().end(), [&](auto& each) {
      return !lives(each.primary()) && !(each.has_backup() && lives(each.backup()));
    });
  }

  void InjectFault() {
    if (faults_left_ == 0) return;
    --faults_left_;
    After(world_.UpTo(fault_interval_), [this] { InjectFault(); });
    if (!scheduler_->alive()) return;
    if (world_.Chance(6)) {
      if (world_.Chance(2)) return CrashScheduler();
      ++tally_["pauses"];
      return scheduler_->Freeze(world_.now + world_.UpTo(kLongFault));
    }
    InjectNodeFault();
  }

  void InjectNodeFault() {
    const proto::Role role = world_.Chance(2) ? proto::ROLE_SERVER : proto::ROLE_WORKER;
    std::vector<NodeProcess*> victims;
    for (const auto& node : nodes_) {
      if (node->alive() && node->role() == role && !node->outcome()) victims.push_back(&*node);
    }
    if (disk_ && !victims.empty()) InjectFault(*victims[world_.random.Below(victims.size())]);
  }

  void InjectFault(NodeProcess& victim) {
    if (!MayBeLost(victim) && !faulted_.insert(victim.number()).second) return;
    const Time until = world_.now + world_.UpTo(MayBeLost(victim) ? kLongFault : kShortFault);
    if (MayBeLost(victim) && world_.Chance(2)) return CrashNode(victim);
    if (world_.Chance(2)) {
      ++tally_["pauses"];
      return victim.Freeze(until);
    }
    // The scheduler cannot hear the victim and so gives it up, while some nodes cannot hear the
    // scheduler and so go on trusting the victim.
    ++tally_["one-way cuts"];
    world_.network.Cut(victim.number(), kScheduler, until);
    for (const auto& node : nodes_) {
      if (world_.Chance(2)) world_.network.Cut(kScheduler, node->number(), until + 1s);
      if (world_.Chance(8)) world_.network.Cut(victim.number(), node->number(), until);
    }
  }

  void CrashNode(NodeProcess& victim) {
    if (HasLostAPartition(victim.number())) return;
    ++tally_[absl::StrCat("crashed ", RoleName(victim.role()), "s")];
    CountInterruptedCalls(victim);
    OnExit(victim);
  }

  void CrashPrimary(uint32_t partition) {
    const proto::Membership& job = disk_->membership();
    const auto rank = static_cast<int>(job.placements(static_cast<int>(partition)).primary());
    NodeProcess& primary = *nodes_[job.server_incarnations(rank) - 1];
    if (MayBeLost(primary) && primary.alive() && scheduler_->alive()) CrashNode(primary);
  }

  // Tallies the calls that are cut short by a crash: a worker's own, or every worker's for a
  // primary.
  void CountInterruptedCalls(const NodeProcess& victim) {
    const bool is_primary = victim.role() == proto::ROLE_SERVER && IsMember(victim) &&
                            std::ranges::any_of(disk_->membership().placements(), [&](auto& each) {
                              return each.primary() == victim.rank();
                            });
    std::set<std::string> activities;
    for (const auto& node : nodes_) {
      if (node->alive() && node->activity() != nullptr && (is_primary || &*node == &victim)) {
        activities.insert(node->activity());
      }
    }
    for (const std::string& activity : activities) {
      ++tally_[absl::StrCat(is_primary ? "primaries" : "workers", " crashed in ", activity)];
    }
  }

  void CrashScheduler() {
    ++tally_["crashed schedulers"];
    scheduler_->Crash();
    After(world_.UpTo(world_.Chance(2) ? 100ms : kLongFault),
          [this] { scheduler_.emplace(world_, shape_, disk_); });
  }

  // Acts as a launcher might when a process has died: it may report the exit, and may restart it.
  void OnExit(NodeProcess& node) {
    node.Crash();
    if (world_.Chance(2)) {
      Message message;
      proto::ExitReport& exit_report = *message.header.mutable_exit_report();
      exit_report.set_role(node.role());
      exit_report.set_rank(node.rank());
      exit_report.set_pid(node.number());
      world_.network.Send(kLauncher, kScheduler, message, world_.now);
    }
    const bool is_worker = node.role() == proto::ROLE_WORKER;
    // Rank 0 is always replaced, since it may not yet have given the keys' initial values.
    const bool is_dispensable =
        !is_worker ||
        (node.rank() > 0 && shape_.worker_ranks() - never_replaced_ > shape_.required_workers());
    if (is_dispensable && world_.Chance(4)) {
      never_replaced_ += is_worker ? 1 : 0;
      return;
    }
    After(world_.UpTo(world_.Chance(4) ? kLongFault : 100ms),
          [this, &node] { Start(node.role(), node.rank()); });
  }

  Tally tally_;
  Auditor auditor_{tally_};
  World world_;
  Workload workload_;
  uint64_t resizes_left_;
  const JobShape shape_;
  std::optional<proto::SchedulerState> disk_;
  std::optional<SchedulerProcess> scheduler_;
  // Process number N is at index N - 1. Dead processes stay here.
  std::vector<std::unique_ptr<NodeProcess>> nodes_;
  std::multimap<Time, std::function<void()>> timers_;

  uint64_t faults_left_;
  uint64_t faults_in_calls_left_ = 5;
  const Duration fault_interval_;
  // A process that the job cannot lose gets only one fault, so that short ones do not add up.
  std::set<size_t> faulted_;
  int never_replaced_ = 0;
  // The last that the scheduler was seen to have synced.
  uint64_t epoch_ = 0;
};

uint64_t NumberFromEnvironment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

}  // namespace

size_t PickWorkers(uint64_t seed, size_t min_workers) {
  Random random = Random(seed).Fork(3);
  if (seed % 500 == 499) return kLargestJob.workers;
  return seed % 100 == 99 ? 9 + random.Below(24) : min_workers + random.Below(6 - min_workers);
}

bool Resizes(uint64_t seed) {
  return seed % 2 == 0 || NumberFromEnvironment("KVTRAIN_SIM_RESIZE", 0) != 0;
}

Outcome Simulate(uint64_t seed, const Workload& workload) {
  return Simulation(seed, workload).Run();
}

Tally ForManySeeds(const std::function<Outcome(uint64_t)>& run, uint64_t default_count) {
  const uint64_t first = NumberFromEnvironment("KVTRAIN_SIM_FIRST_SEED", 0);
  const uint64_t count = NumberFromEnvironment("KVTRAIN_SIM_SEEDS", default_count);
  Tally sum;
  for (uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    for (const auto& [kind, times] : run(seed).tally) sum[kind] += times;
    EXPECT_FALSE(testing::Test::HasFailure()) << "replay with KVTRAIN_SIM_FIRST_SEED=" << seed;
  }
  if (testing::Test::HasFailure()) return sum;
  std::cout << absl::StrJoin(sum, ", ", absl::PairFormatter(": ")) << "\n";
  for (const char* kind :
       {"drops", "duplicates", "delays", "cuts", "one-way cuts", "pauses", "crashed servers",
        "crashed schedulers", "lost writes", "fenced servers", "takeovers", "rebuilt copies",
        "retries", "servers with several queues", "added servers", "servers that left", "handovers",
        "crashes in a move"}) {
    EXPECT_GT(sum[kind], 0) << kind;
  }
  // That takes a server that crashes just as the scheduler gives up the other copy.
  EXPECT_LE(sum["jobs that lost a last copy"], count / 20);
  return sum;
}

}  // namespace kvtrain::sim

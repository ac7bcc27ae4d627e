#include "tests/sim/cluster.h"

#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "tests/sim/auditor.h"
#include "tests/sim/process.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFaultyPeriod = 2min;
// On either side of the liveness period, which is 10 s.
constexpr Duration kBriefly = 3s;
constexpr Duration kLong = 25s;
const JobShape kLargestJob{.workers = 64, .servers = 16};
// The address from which obituaries come, as from a launcher.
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

class Simulation {
 public:
  Simulation(uint64_t seed, Workload workload)
      : world_{Random(seed).Fork(1), FaultyNetwork(Random(seed).Fork(2), tally_), auditor_, tally_},
        workload_(std::move(workload)),
        shape_(PickShape(world_.random, workload_)),
        faults_left_(world_.random.Below(12)),
        fault_interval_(20ms * (1 << world_.random.Below(10))) {
    workload_.options.byte_budget = size_t{1} << world_.random.Below(18);
    workload_.options.on_warning = [](const std::string& /*warning*/) {};
    scheduler_.emplace(world_, shape_, disk_);
    for (int rank = 0; rank < shape_.servers; ++rank) Start(proto::ROLE_SERVER, rank);
    for (int rank = 0; rank < shape_.workers; ++rank) Start(proto::ROLE_WORKER, rank);
    After(300ms + world_.UpTo(fault_interval_), [this] { Strike(); });
    After(kFaultyPeriod, [this] {
      world_.network.Heal();
      faults_left_ = 0;
    });
    After(3 * kTimeout, [] { FAIL() << "the job does not end"; });
  }

  Outcome Run() {
    while (!scheduler_->core().outcome() && !testing::Test::HasFailure()) TakeNextEvent();
    const absl::Status outcome = scheduler_->core().outcome().value_or(absl::OkStatus());
    if (!outcome.ok()) {
      ++tally_["jobs that lost both copies"];
      EXPECT_ERROR(outcome, "both copies are lost");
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
    const Time planned = plans_.empty() ? kNever : plans_.begin()->first;
    world_.now = std::max(world_.now, std::min({next, arrival, planned}));
    if (next <= world_.now) {
      due->TakeTurn();
      due == &*scheduler_ ? AfterSchedulersTurn() : AfterTurn(static_cast<NodeProcess&>(*due));
    } else if (planned <= world_.now) {
      plans_.extract(plans_.begin()).mapped()();
    } else if (auto delivery = world_.network.Receive(world_.now); delivery->to != kLauncher) {
      Process& receiver = delivery->to == kScheduler ? static_cast<Process&>(*scheduler_)
                                                     : *nodes_[delivery->to - 1];
      receiver.Deliver(*std::move(delivery));
    }
  }

  void After(Duration delay, std::function<void()> plan) {
    plans_.emplace(world_.now + delay, std::move(plan));
  }

  void Start(proto::Role role, size_t rank) {
    const size_t number = nodes_.size() + 1;
    if (role == proto::ROLE_SERVER) {
      auto server = std::make_unique<ServerProcess>(world_, number, rank);
      auditor_.AddServer(*server);
      nodes_.push_back(std::move(server));
    } else {
      auto worker = std::make_unique<WorkerProcess>(world_, number, rank, workload_);
      auditor_.AddWorker(*worker);
      nodes_.push_back(std::move(worker));
    }
  }

  // A write is unsynced so briefly that a crash at a random time would seldom meet one.
  void AfterSchedulersTurn() {
    if (scheduler_->is_writing() && faults_left_ > 0 && world_.Chance(30)) {
      --faults_left_;
      CrashScheduler();
    }
  }

  void AfterTurn(NodeProcess& node) {
    if (!node.outcome() || node.outcome()->ok() || (disk_ && HasEnded(disk_->phase()))) return;
    // A rank whose worker had finished when it crashed needs no other.
    if (absl::StrContains(node.outcome()->message(), "the job already has") &&
        node.role() == proto::ROLE_WORKER) {
      return node.Crash();
    }
    ASSERT_TRUE(MayBeLost(node) && !IsMember(node)) << *node.outcome();
    ++tally_[absl::StrCat("fenced ", RoleName(node.role()), "s")];
    Bury(node);
  }

  bool MayBeLost(const NodeProcess& node) const {
    return node.role() == proto::ROLE_WORKER ? workload_.elastic : shape_.replicas > 1;
  }

  bool IsMember(const NodeProcess& node) const {
    return disk_ && std::any_of(disk_->members().begin(), disk_->members().end(), [&](auto& each) {
             return each.node().incarnation() == node.number() && each.loss().empty();
           });
  }

  // Whether some partition would have no copy on a live server, without `victim` as well.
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

  void Strike() {
    if (faults_left_ == 0) return;
    --faults_left_;
    After(world_.UpTo(fault_interval_), [this] { Strike(); });
    if (!scheduler_->alive()) return;
    if (world_.Chance(6)) {
      if (world_.Chance(2)) return CrashScheduler();
      ++tally_["pauses"];
      return scheduler_->Freeze(world_.now + world_.UpTo(kLong));
    }
    const proto::Role role = world_.Chance(2) ? proto::ROLE_SERVER : proto::ROLE_WORKER;
    std::vector<NodeProcess*> victims;
    for (const auto& node : nodes_) {
      if (node->alive() && node->role() == role && !node->outcome()) victims.push_back(&*node);
    }
    if (disk_ && !victims.empty()) Strike(*victims[world_.random.Below(victims.size())]);
  }

  void Strike(NodeProcess& victim) {
    if (!MayBeLost(victim) && !struck_.insert(victim.number()).second) return;
    const Time until = world_.now + world_.UpTo(MayBeLost(victim) ? kLong : kBriefly);
    if (MayBeLost(victim) && world_.Chance(2)) {
      if (HasLostAPartition(victim.number())) return;
      ++tally_[absl::StrCat("crashed ", RoleName(victim.role()), "s")];
      return Bury(victim);
    }
    if (world_.Chance(2)) {
      ++tally_["pauses"];
      return victim.Freeze(until);
    }
    // The scheduler does not hear it, and some do not hear the scheduler: they still trust it.
    ++tally_["one-way cuts"];
    world_.network.Cut(victim.number(), kScheduler, until);
    for (const auto& node : nodes_) {
      if (world_.Chance(2)) world_.network.Cut(kScheduler, node->number(), until + 1s);
      if (world_.Chance(8)) world_.network.Cut(victim.number(), node->number(), until);
    }
  }

  void CrashScheduler() {
    ++tally_["crashed schedulers"];
    scheduler_->Crash();
    After(world_.UpTo(world_.Chance(2) ? 100ms : kLong),
          [this] { scheduler_.emplace(world_, shape_, disk_); });
  }

  // Does what a launcher may do about a process that has gone.
  void Bury(NodeProcess& node) {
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
    // Rank 0 may still owe the first values.
    const bool can_be_spared =
        !is_worker || (node.rank() > 0 && shape_.workers - abandoned_ > shape_.required_workers());
    if (can_be_spared && world_.Chance(4)) {
      abandoned_ += is_worker ? 1 : 0;
      return;
    }
    After(world_.UpTo(world_.Chance(4) ? kLong : 100ms),
          [this, &node] { Start(node.role(), node.rank()); });
  }

  Tally tally_;
  Auditor auditor_{tally_};
  World world_;
  Workload workload_;
  const JobShape shape_;
  std::optional<proto::SchedulerState> disk_;
  std::optional<SchedulerProcess> scheduler_;
  // By number, from 1; the dead too.
  std::vector<std::unique_ptr<NodeProcess>> nodes_;
  std::multimap<Time, std::function<void()>> plans_;

  uint64_t faults_left_;
  const Duration fault_interval_;
  // A process that the job cannot spare is struck only once, lest brief faults add up.
  std::set<size_t> struck_;
  int abandoned_ = 0;
};

uint64_t NumberFromEnvironment(const char* name, uint64_t usual) {
  const char* text = std::getenv(name);
  return text == nullptr ? usual : std::stoull(text);
}

}  // namespace

size_t PickWorkers(uint64_t seed, size_t least) {
  Random random = Random(seed).Fork(3);
  if (seed % 500 == 499) return kLargestJob.workers;
  return seed % 100 == 99 ? 9 + random.Below(24) : least + random.Below(6 - least);
}

Outcome Simulate(uint64_t seed, const Workload& workload) {
  return Simulation(seed, workload).Run();
}

Tally ForManySeeds(const std::function<Outcome(uint64_t)>& run) {
  const uint64_t first = NumberFromEnvironment("KVTRAIN_SIM_FIRST_SEED", 0);
  const uint64_t count = NumberFromEnvironment("KVTRAIN_SIM_SEEDS", 100);
  Tally sum;
  for (uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    for (const auto& [kind, times] : run(seed).tally) sum[kind] += times;
    EXPECT_FALSE(testing::Test::HasFailure()) << "replay with KVTRAIN_SIM_FIRST_SEED=" << seed;
  }
  if (testing::Test::HasFailure()) return sum;
  std::cout << absl::StrJoin(sum, ", ", absl::PairFormatter(": ")) << "\n";
  for (const char* kind : {"drops", "duplicates", "delays", "cuts", "one-way cuts", "pauses",
                           "crashed servers", "crashed schedulers", "lost writes", "fenced servers",
                           "takeovers", "rebuilt copies", "retries"}) {
    EXPECT_GT(sum[kind], 0) << kind;
  }
  // It takes a crash just as the scheduler gives up the other copy's server.
  EXPECT_LE(sum["jobs that lost both copies"], count / 20);
  return sum;
}

}  // namespace kvtrain::sim

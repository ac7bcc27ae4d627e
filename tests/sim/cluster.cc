#include "tests/sim/cluster.h"

#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "kvstore/client/client_core.h"
#include "scheduler/scheduler_core.h"
#include "server/server_core.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeout = 10min;
constexpr Duration kFaultyPeriod = 2min;

// Node 0 is the scheduler, then come the servers, and then the workers.
class Simulation {
 public:
  Simulation(uint64_t seed, proto::KeySpec::Mode mode, Options options, std::vector<Script> scripts)
      : random_(Random(seed).Fork(1)),
        mode_(mode),
        options_(std::move(options)),
        shape_(PickShape(scripts.size())),
        network_(random_.Fork(2)),
        scheduler_(shape_, kTimeout, {}, now_),
        nodes_(1 + shape_.servers + shape_.workers) {
    options_.byte_budget = size_t{1} << random_.Below(18);
    options_.on_warning = [](const std::string& /*warning*/) {};
    for (size_t id = 1; id < nodes_.size(); ++id) {
      const bool is_server = id < FirstWorker();
      MemberConfig config{.scheduler = "scheduler", .timeout = kTimeout};
      config.node.set_role(is_server ? proto::ROLE_SERVER : proto::ROLE_WORKER);
      config.node.set_rank(id - (is_server ? 1 : FirstWorker()));
      config.node.set_incarnation(random_.Bits());
      Node& node = nodes_[id];
      node.member.emplace(config, now_ + Duration(random_.Below(300'000'000)));
      node.pace = Duration(1 + (random_.Below(30'000'000) >> random_.Below(8)));
      if (is_server) continue;
      node.script = std::move(scripts[id - FirstWorker()]);
      node.script.Control(proto::Request::LEAVE);
    }
  }

  Outcome Run() {
    while (!Ended() && !testing::Test::HasFailure()) {
      if (now_ > Time() + kFaultyPeriod) network_.Heal();
      if (const auto delivery = network_.Receive(now_)) Deliver(*delivery);
      Time next = StepScheduler();
      for (size_t id = 1; id < nodes_.size(); ++id) next = std::min(next, StepNode(id));
      now_ = std::max(now_, std::min(next, network_.NextArrival()));
      EXPECT_LT(Seconds(now_ - Time()), Seconds(3 * kTimeout)) << "the job does not end";
    }
    Outcome outcome{network_.faults(), 0, network_.trace()};
    for (const Node& node : nodes_)
      outcome.retries += node.client ? node.client->stats().retries : 0;
    return outcome;
  }

 private:
  struct Node {
    std::optional<MemberCore> member;
    std::optional<ServerCore> server;
    std::optional<Catalog> catalog;
    std::optional<ClientCore> client;
    Script script;
    // The longest that the worker computes between two calls.
    Duration pace{};
    Time next_call;
    bool waiting = false;
    std::map<const Operation*, std::function<void(Operation&)>> open;
  };

  JobShape PickShape(size_t workers) {
    const auto servers = static_cast<int>(1 + random_.Below(4));
    return {static_cast<int>(workers), servers, servers + static_cast<int>(random_.Below(5))};
  }

  size_t FirstWorker() const { return 1 + shape_.servers; }

  bool Ended() const {
    return scheduler_.outcome() && std::all_of(nodes_.begin() + 1, nodes_.end(), [](auto& node) {
             return node.member->outcome().has_value();
           });
  }

  void Deliver(const FaultyNetwork::Delivery& delivery) {
    const auto& [from, to, message] = delivery;
    ASSERT_OK(message);
    Node& node = nodes_[to];
    if (to == 0) {
      if (!scheduler_.outcome()) scheduler_.OnMessage(std::to_string(from), *message, now_);
    } else if (from == 0) {
      node.member->OnMessage(message, now_);
    } else if (node.server) {
      SendAll(to, node.server->OnMessage(std::to_string(from), *message));
    } else if (node.client) {
      EXPECT_OK(node.client->OnMessage(from - 1, message, now_));
    }
  }

  void SendAll(size_t from, const std::vector<RoutedMessage>& messages) {
    for (const auto& [route, message] : messages)
      network_.Send(from, std::stoul(route), message, now_);
  }

  // These return when they next need to run.
  Time StepScheduler() {
    scheduler_.Tick(now_);
    SendAll(0, scheduler_.TakeOutgoing());
    EXPECT_OK(scheduler_.outcome().value_or(absl::OkStatus()));
    return scheduler_.NextTick();
  }

  Time StepNode(size_t id) {
    Node& node = nodes_[id];
    const std::optional<Assignment>& assignment = node.member->assignment();
    if (assignment && !node.server && !node.client) {
      if (id < FirstWorker()) {
        node.server.emplace(*assignment);
      } else {
        node.catalog.emplace(mode_, options_, *assignment);
        node.client.emplace(*assignment, options_.byte_budget, kTimeout);
      }
    }
    const Time next = node.client ? StepWorker(id) : kNever;
    if (const auto heartbeat = node.member->Tick(now_)) network_.Send(id, 0, *heartbeat, now_);
    EXPECT_OK(node.member->outcome().value_or(absl::OkStatus()));
    return std::min(next, node.member->NextTick());
  }

  Time StepWorker(size_t id) {
    Node& node = nodes_[id];
    std::deque<Call>& calls = node.script.calls;
    if (!node.waiting && !calls.empty() && now_ >= node.next_call) {
      const std::shared_ptr<Operation> operation = Must(calls.front().start(*node.catalog));
      node.open[operation.get()] = calls.front().check;
      node.waiting = calls.front().waits;
      node.next_call = now_ + Duration(random_.Below(node.pace.count()));
      node.client->Submit(operation);
      calls.pop_front();
    }
    for (const auto& [server, message] : node.client->Flush(now_)) {
      network_.Send(id, 1 + server, message, now_);
    }
    for (const auto& operation : std::exchange(node.client->completed(), {})) {
      EXPECT_OK(operation->status);
      if (const auto check = node.open.extract(operation.get()).mapped()) check(*operation);
    }
    EXPECT_OK(node.client->CheckWait(node.next_call, now_));
    if (node.open.empty()) node.waiting = false;
    if (node.open.empty() && calls.empty()) {
      node.member->End(absl::OkStatus(), now_);
      // The scheduler leaves soon after the last worker, so the farewells must get through.
      left_.insert(id);
      if (std::ssize(left_) == shape_.workers) network_.Heal();
    }
    return std::min(node.client->NextFlush(),
                    node.waiting || calls.empty() ? kNever : node.next_call);
  }

  Random random_;
  const proto::KeySpec::Mode mode_;
  Options options_;
  const JobShape shape_;
  Time now_;
  FaultyNetwork network_;
  SchedulerCore scheduler_;
  std::vector<Node> nodes_;
  std::set<size_t> left_;
};

uint64_t NumberFromEnvironment(const char* name, uint64_t usual) {
  const char* text = std::getenv(name);
  return text == nullptr ? usual : std::stoull(text);
}

}  // namespace

void Script::DeclareKey(const std::string& name, const std::vector<float>& value) {
  Add({[=](Catalog& catalog) { return catalog.ClaimKey(name, value, {}); }, nullptr, true});
  Add({[=](Catalog& catalog) { return catalog.Init(name, value); }, nullptr, true});
}

void Script::DeclareTable(const std::string& name, const TableOptions& options) {
  Add({[=](Catalog& catalog) { return catalog.ClaimTable(name, options); }, nullptr, true});
  Add({[=](Catalog& catalog) { return catalog.Init(name, {}); }, nullptr, true});
}

void Script::Control(proto::Request::Action action) {
  Add({[=](Catalog& catalog) { return catalog.Control(action); }, nullptr, true});
}

Outcome Simulate(uint64_t seed, proto::KeySpec::Mode mode, Options options,
                 std::vector<Script> scripts) {
  return Simulation(seed, mode, std::move(options), std::move(scripts)).Run();
}

void ForManySeeds(const std::function<Outcome(uint64_t)>& run) {
  const uint64_t first = NumberFromEnvironment("KVTRAIN_SIM_FIRST_SEED", 0);
  const uint64_t count = NumberFromEnvironment("KVTRAIN_SIM_SEEDS", 150);
  std::map<std::string, uint64_t> fired;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const Outcome outcome = run(seed);
    ASSERT_FALSE(testing::Test::HasFailure()) << "replay with KVTRAIN_SIM_FIRST_SEED=" << seed;
    fired["drops"] += outcome.faults.dropped;
    fired["duplicates"] += outcome.faults.duplicated;
    fired["delays"] += outcome.faults.delayed;
    fired["cuts"] += outcome.faults.cut_off;
    fired["retries"] += outcome.retries;
  }
  EXPECT_THAT(fired, Each(testing::Pair(testing::_, testing::Gt(0))));
}

}  // namespace kvtrain::sim

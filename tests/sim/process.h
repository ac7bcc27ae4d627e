// The simulator's processes: each drives one role's cores, as its driver over ZeroMQ does.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "kvstore/client/client_core.h"
#include "scheduler/scheduler_core.h"
#include "server/server_core.h"
#include "tests/sim/cluster.h"
#include "tests/sim/network.h"

namespace kvtrain::sim {

constexpr Duration kTimeout = std::chrono::minutes(10);

// A process's number is its address, its route and its incarnation. Every scheduler has this one.
constexpr size_t kScheduler = 0;

class Auditor;

struct World {
  Duration UpTo(Duration longest) { return Duration(random.Below(longest.count())); }
  bool Chance(uint64_t one_in) { return random.Below(one_in) == 0; }

  Random random;
  FaultyNetwork network;
  Auditor& auditor;
  Tally& tally;
  Time now;
};

class Process {
 public:
  Process(World& world, size_t number) : world_(world), number_(number) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  virtual ~Process() = default;

  size_t number() const { return number_; }
  bool alive() const { return alive_; }
  virtual void Crash() { alive_ = false; }
  void Freeze(Time until) { frozen_until_ = std::max(frozen_until_, until); }

  void Deliver(FaultyNetwork::Delivery delivery);
  Time NextTurn() const;
  void TakeTurn();

 protected:
  virtual void OnMessage(size_t from, const Message& message) = 0;
  // Returns when it next needs to run.
  virtual Time Step() = 0;
  void Send(size_t to, const Message& message);

  World& world_;

 private:
  const size_t number_;
  bool alive_ = true;
  Time frozen_until_;
  Time next_step_;
  std::deque<FaultyNetwork::Delivery> inbox_;
};

class SchedulerProcess final : public Process {
 public:
  // `disk` outlives the process, and has only what was synced.
  SchedulerProcess(World& world, const JobShape& shape, std::optional<proto::SchedulerState>& disk);

  const SchedulerCore& core() const { return core_; }
  bool is_writing() const { return unsynced_.has_value(); }
  void Crash() override;

 private:
  void OnMessage(size_t from, const Message& message) override;
  Time Step() override;
  void Sync();

  SchedulerCore core_;
  std::optional<proto::SchedulerState>& disk_;
  std::optional<proto::SchedulerState> unsynced_;
  Time synced_at_;
  // What it said up to the unsynced state, which waits for that.
  std::vector<RoutedMessage> unsent_;
};

// A server or a worker.
class NodeProcess : public Process {
 public:
  NodeProcess(World& world, size_t number, proto::Role role, size_t rank);

  proto::Role role() const { return role_; }
  size_t rank() const { return rank_; }
  // Set once the process would exit.
  const std::optional<absl::Status>& outcome() const { return member_.outcome(); }

 protected:
  virtual void OnAssignment(const Assignment& assignment) = 0;
  virtual void OnData(size_t from, const Message& message) = 0;
  virtual Time StepData() = 0;
  void SendToServer(size_t server, const Message& message);

  MemberCore member_;

 private:
  void OnMessage(size_t from, const Message& message) final;
  Time Step() final;

  const proto::Role role_;
  const size_t rank_;
};

class ServerProcess final : public NodeProcess {
 public:
  ServerProcess(World& world, size_t number, size_t rank)
      : NodeProcess(world, number, proto::ROLE_SERVER, rank) {}

  const std::optional<ServerCore>& core() const { return core_; }

 private:
  void OnAssignment(const Assignment& assignment) override;
  void OnData(size_t from, const Message& message) override;
  Time StepData() override;

  std::optional<ServerCore> core_;
};

class WorkerProcess final : public NodeProcess {
 public:
  WorkerProcess(World& world, size_t number, size_t rank, const Workload& workload);

 private:
  void OnAssignment(const Assignment& assignment) override;
  void OnData(size_t from, const Message& message) override;
  Time StepData() override;
  void MakeNextCall();

  const Workload& workload_;
  std::optional<Catalog> catalog_;
  std::optional<ClientCore> client_;
  Script script_;
  // The longest that it computes between two calls.
  const Duration pace_;
  Time next_call_;
  bool waiting_ = false;
  bool leaving_ = false;
  uint64_t retries_ = 0;
  std::map<const Operation*, std::function<void(Operation&)>> open_;
};

}  // namespace kvtrain::sim

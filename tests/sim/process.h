// The simulator's processes: each drives one role's protocol cores, as its real driver does over
// ZeroMQ.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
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

// A process's number is its address, its route and its incarnation. The scheduler keeps this one
// across restarts.
constexpr size_t kScheduler = 0;

class Auditor;

struct World {
  Duration UpTo(Duration longest) { return Duration(random.Below(longest.count())); }
  bool Chance(uint64_t one_in) { return random.Below(one_in) == 0; }

  Random random;
  FaultyNetwork network;
  Auditor& auditor;
  Tally& tally;
  uint32_t server_threads = 1;
  // Lets a workload crash a partition's primary. It does nothing if that would lose a last copy.
  std::function<void(uint32_t partition)> crash_primary;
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
  void Thaw() { frozen_until_ = {}; }

  void Deliver(FaultyNetwork::Delivery delivery);
  Time NextTurn() const;
  void TakeTurn();

 protected:
  virtual void OnMessage(size_t from, size_t queue, const Message& message) = 0;
  // Returns when it next needs to run.
  virtual Time Step() = 0;
  void Send(size_t to, const Message& message, size_t queue = 0);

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
  void OnMessage(size_t from, size_t queue, const Message& message) override;
  Time Step() override;
  void Sync();

  SchedulerCore core_;
  std::optional<proto::SchedulerState>& disk_;
  std::optional<proto::SchedulerState> unsynced_;
  Time synced_at_;
  // Messages that are held back until `unsynced_` is on the disk.
  std::vector<RoutedMessage> unsent_;
};

// A server or a worker.
class NodeProcess : public Process {
 public:
  NodeProcess(World& world, size_t number, proto::Role role, size_t rank);

  proto::Role role() const { return role_; }
  size_t rank() const { return rank_; }
  // The call that a worker is in, such as "a save", if its workload says so. Otherwise null.
  const char* activity() const { return activity_; }
  // As after a SIGTERM.
  void Leave();
  bool leaving() const { return leaving_; }
  // Set once the process would exit.
  const std::optional<absl::Status>& outcome() const { return member_.outcome(); }

 protected:
  virtual void OnAssignment(const Assignment& assignment) = 0;
  virtual void OnData(size_t from, size_t queue, const Message& message) = 0;
  virtual Time StepData() = 0;
  void SendToServer(size_t server, size_t queue, const Message& message);

  MemberCore member_;
  const char* activity_ = nullptr;

 private:
  void OnMessage(size_t from, size_t queue, const Message& message) final;
  Time Step() final;

  const proto::Role role_;
  const size_t rank_;
  bool leaving_ = false;
};

class ServerProcess final : public NodeProcess {
 public:
  ServerProcess(World& world, size_t number, size_t rank, const Workload& workload)
      : NodeProcess(world, number, proto::ROLE_SERVER, rank),
        workload_(workload),
        random_(world.random.Fork(number)) {}

  // By queue; empty until the server has a membership.
  const std::deque<ServerCore>& cores() const { return cores_; }
  // Null if this server has no copy of it.
  const Partition* Find(uint32_t partition) const;
  // Whether the copy is a backup's, which has yet to apply some of what it has confirmed.
  bool Lags(uint32_t partition) const;

 private:
  void OnAssignment(const Assignment& assignment) override;
  void OnData(size_t from, size_t queue, const Message& message) override;
  Time StepData() override;

  Time StepQueue(size_t queue);
  const ServerCore* CoreOf(uint32_t partition) const;

  const Workload& workload_;
  // Decides when the backlogs run.
  Random random_;
  std::deque<ServerCore> cores_;
};

// Drives a worker's ClientCore. A subclass makes the calls.
class WorkerProcess : public NodeProcess {
 protected:
  WorkerProcess(World& world, size_t number, size_t rank, const Workload& workload);

  virtual void OnStart(const Assignment& assignment) = 0;
  // Submits the operations that are due.
  virtual void MakeCalls() = 0;
  // Follows every MakeCalls, even if nothing has completed. Returns when the next call is due.
  virtual Time OnCompleted(const std::vector<std::shared_ptr<Operation>>& operations) = 0;

  const Workload& workload_;
  std::optional<Catalog> catalog_;
  std::optional<ClientCore> client_;
  // The longest that this worker computes between two calls.
  const Duration pace_;
  // No call is made before this time.
  Time next_call_;

 private:
  void OnAssignment(const Assignment& assignment) final;
  void OnData(size_t from, size_t queue, const Message& message) final;
  Time StepData() final;

  uint64_t retries_ = 0;
};

// A worker that makes the calls of a Script.
class ScriptedWorker final : public WorkerProcess {
 public:
  ScriptedWorker(World& world, size_t number, size_t rank, const Workload& workload)
      : WorkerProcess(world, number, rank, workload) {}

 private:
  void OnStart(const Assignment& assignment) override;
  void MakeCalls() override;
  Time OnCompleted(const std::vector<std::shared_ptr<Operation>>& operations) override;

  Script script_;
  bool waiting_ = false;
  bool closing_ = false;
  // The open operations, with their checks.
  std::map<const Operation*, std::function<void(Operation&)>> open_;
};

}  // namespace kvtrain::sim

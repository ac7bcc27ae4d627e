#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kvstore/job/environment.h"
#include "kvstore/membership/member.h"
#include "kvstore/transport/listener.h"

namespace kvtrain {

class Disk;
class MemoryBudget;

struct ServerLimits {
  // The bytes that values and optimizer state may take.
  std::optional<uint64_t> memory;
  // A folder for the rows that do not fit in that memory, or empty.
  std::string disk;
  // The most queues that it should have. The scheduler decides.
  int threads = 1;
};

struct ServerOptions {
  ListenOptions listen;
  // The HOST or HOST:PORT that workers dial, if not the address listened on.
  std::string advertise;
  std::string scheduler;
  std::optional<int> rank;
  Duration timeout = kDefaultTimeout;
  WarningHandler on_warning = [](const std::string& /*warning*/) {};
  ServerLimits limits;
  // Called on the server's thread about once a second, with its rank, step and statistics.
  std::function<void(const proto::Node&)> on_report;
  // Asked several times a second. Once it says yes, the server has its partitions moved to the
  // others, and Run returns when it has none.
  std::function<bool()> wants_to_leave = [] { return false; };
  // Called as often while the server is leaving, and its partitions have somewhere to go.
  std::function<void()> on_moving = [] {};
};

// A member of a job that runs a ServerQueue for each of the job's queues. Heartbeats have their own
// thread, so arithmetic delays none.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Open(Network& network,
                                                      const ServerOptions& options);

  const std::string& address() const { return listener_.address(); }

  // Returns how the job ended.
  absl::Status Run();
  // Fails the job, unless it has ended. Any thread may call it.
  void Stop() { member_.End(absl::CancelledError("it was stopped")); }

 private:
  Server(Network& network, Listener listener, MemberConfig config, ServerOptions options,
         std::shared_ptr<MemoryBudget> budget, std::shared_ptr<Disk> disk);

  // Returns when the job is over for this server.
  void Serve(const Assignment& assignment);
  void CheckLeaving(const proto::Membership& membership);
  void MeasurePartitions(const proto::Membership& membership);
  void Report(proto::NodeStats node_stats);

  Network& network_;
  Listener listener_;
  proto::Node self_;
  Member member_;
  const ServerOptions options_;
  const std::shared_ptr<MemoryBudget> budget_;
  const std::shared_ptr<Disk> disk_;
  uint64_t partition_bytes_ = 0;
};

}  // namespace kvtrain

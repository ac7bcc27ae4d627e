#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>

#include "kvstore/membership/member.h"
#include "kvstore/membership/server_dialers.h"
#include "kvstore/transport/listener.h"
#include "server/server_core.h"

namespace kvtrain {

// Runs the ServerCore of one of a server's queues on a thread of its own, which receives, decrypts,
// works and replies. With replicas, a second thread runs the backups' backlog. Thread-safe.
class ServerQueue {
 public:
  // `network`, `member` and `listener` must outlive it. A failure is reported to `member`.
  ServerQueue(Network& network, Member& member, Listener& listener, const Assignment& assignment,
              ServerResources resources);
  ~ServerQueue();

  void OnMembership(const proto::Membership& membership);
  // Adds this queue's rows and traffic.
  void AddStats(proto::NodeStats& stats) const;

 private:
  ServerResources WithWakeup(ServerResources resources);
  void Run();
  void RunBacklog();
  // Returns false once the queue is to stop.
  bool TakeNews();
  void Serve();
  // Gives the core a batch of messages, and returns whether more may be waiting.
  bool AcceptSome();
  void Send();

  Member& member_;
  const size_t queue_;
  Wakeup wakeup_;

  // Only the queue's thread uses these.
  Listener& listener_;
  ServerCore core_;
  ServerDialers followers_;

  std::atomic<uint64_t> rows_ = 0;
  std::atomic<uint64_t> bytes_sent_ = 0;
  std::atomic<uint64_t> bytes_received_ = 0;

  std::mutex mutex_;
  std::optional<proto::Membership> membership_;
  bool stopping_ = false;

  std::thread backlog_thread_;
  std::thread thread_;
};

}  // namespace kvtrain

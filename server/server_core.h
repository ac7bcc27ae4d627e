#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kvstore/membership/member_core.h"
#include "kvstore/wire/message.h"
#include "server/desk.h"
#include "server/partition.h"
#include "server/reply_box.h"

namespace kvtrain {

struct ServerResources {
  // For values and optimizer state.
  std::optional<uint64_t> memory;
  size_t threads = 1;
  // Calls job(0) to job(threads - 1) side by side, and waits for them. Without it they run in turn.
  std::function<void(absl::FunctionRef<void(size_t)> job)> run_together;
};

// Admits workers' messages and deals their parts out to this server's partitions. It does no I/O,
// and needs no clock: all timeouts are the clients'.
class ServerCore {
 public:
  explicit ServerCore(const Assignment& assignment, ServerResources resources = {});
  ServerCore(const ServerCore&) = delete;
  ServerCore& operator=(const ServerCore&) = delete;

  // The messages have passed ParseMessage. Returns what to send, to their senders and to other
  // workers.
  std::vector<RoutedMessage> OnMessages(std::span<const RoutedMessage> messages);
  std::vector<RoutedMessage> OnMessage(const Route& route, const Message& message) {
    const RoutedMessage one{route, message};
    return OnMessages({&one, 1});
  }

  uint64_t step() const;

 private:
  struct Job {
    Partition& partition;
    const Call& call;
    const proto::Part& part;
    Bytes frame;
  };

  struct Thread {
    Desk desk;
    std::vector<Job> jobs;
  };

  struct Held {
    // Null for those of other servers.
    std::unique_ptr<Partition> partition;
    Thread* thread = nullptr;
  };

  absl::Status Admit(const proto::Header& header) const;
  // Returns the bytes of its frames.
  size_t Deal(const Message& message);
  void RunJobs(size_t bytes);
  void AddReceipt(const proto::RequestBatch& batch);

  const Assignment assignment_;
  const ServerResources resources_;
  MemoryBudget budget_;
  std::deque<Thread> threads_;
  std::vector<Held> partitions_;
  // Those of the messages in hand.
  std::deque<Call> calls_;
  ReplyBox replies_;
};

}  // namespace kvtrain

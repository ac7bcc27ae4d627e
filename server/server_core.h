#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "kvstore/wire/message.h"
#include "server/partition.h"
#include "server/reply_box.h"

namespace kvtrain {

// Admits workers' messages and deals their parts out to this server's partitions. It does no I/O,
// and needs no clock: all timeouts are the clients'.
class ServerCore {
 public:
  explicit ServerCore(const Assignment& assignment);
  ServerCore(const ServerCore&) = delete;
  ServerCore& operator=(const ServerCore&) = delete;

  // `message` has passed ParseMessage. Returns what to send, to its sender and to other workers.
  std::vector<RoutedMessage> OnMessage(const Route& route, const Message& message);

  uint64_t step() const;

 private:
  absl::Status Admit(const proto::Header& header) const;

  const Assignment assignment_;
  Scratch scratch_;
  ReplyBox replies_;
  // Null for those of other servers.
  std::vector<std::unique_ptr<Partition>> partitions_;
};

}  // namespace kvtrain

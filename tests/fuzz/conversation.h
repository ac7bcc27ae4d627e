// The message fuzzer's input: a series of messages, each a count of parts and then the parts, each
// of those led by a 16-bit length.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/portable.h"
#include "kvstore/client/collection_client.h"
#include "tests/support/cores.h"

namespace kvtrain {

constexpr int kFuzzWorkers = 2;
constexpr int kFuzzPartitions = 2;

// Server 0 is the primary of partition 0, and server 1 its backup. Server 1 alone has partition 1.
inline Assignment ReplicatedJob(uint32_t server) {
  Assignment job = OneServerJob(server, kFuzzWorkers, kFuzzPartitions);
  job.membership.set_replicas(2);
  job.membership.add_server_incarnations(98);
  job.membership.add_server_addresses("server:2");
  job.incarnation = job.ServerIncarnation(server);
  job.membership.mutable_placements(0)->set_backup(1);
  job.membership.mutable_placements(1)->set_primary(1);
  return job;
}

inline proto::Membership WithLearner(proto::Membership membership) {
  membership.set_epoch(2);
  membership.mutable_placements(1)->set_learner(0);
  membership.mutable_placements(1)->set_learner_since(2);
  return membership;
}

// Two ids in each of a collection's two tables.
inline std::shared_ptr<RoutedLookup> PlanFuzzLookup(CollectionClient& collection,
                                                    uint64_t last_id = 3) {
  const std::vector<uint64_t> ids = {1, last_id};
  std::shared_ptr<RoutedLookup> lookup = collection.TakeLookup();
  lookup->Plan(std::vector<FeatureIds>{{0, ids}, {1, ids}}).IgnoreError();
  return lookup;
}

inline void AppendMessage(const Message& message, std::string& out) {
  const auto append = [&](const void* data, size_t size) {
    out += {static_cast<char>(size), static_cast<char>(size >> 8)};
    out.append(static_cast<const char*>(data), size);
  };
  out += static_cast<char>(message.frames.size());
  const std::string header = message.header.SerializeAsString();
  append(header.data(), header.size());
  for (const Bytes& frame : message.frames) append(frame.data(), frame.size());
}

// `input` is not empty.
inline absl::StatusOr<Message> TakeMessage(std::string_view& input) {
  const auto take = [&](size_t size) {
    const std::string_view taken = input.substr(0, size);
    input.remove_prefix(taken.size());
    return Misaligned(taken.data(), taken.size());
  };
  const auto take_part = [&] {
    return take(input.size() < 2 ? 0 : LoadAt<uint16_t>(take(2).data()));
  };
  std::vector<Bytes> frames(LoadAt<uint8_t>(take(1).data()) % 8);
  const Bytes header = take_part();
  for (Bytes& frame : frames) frame = take_part();
  return ParseMessage(header, std::move(frames));
}

}  // namespace kvtrain

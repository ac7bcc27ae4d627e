// For tests that drive cores by hand.
#pragma once

#include <cstring>
#include <span>
#include <string>

#include "kvstore/membership/member_core.h"

namespace kvtrain {

// A job with one server. Worker r's incarnation is 100 + r.
inline Assignment OneServerJob(uint32_t rank, int workers, int partitions) {
  Assignment assignment{rank, 100 + rank};
  assignment.membership.set_epoch(1);
  assignment.membership.add_server_addresses("server:1");
  for (int i = 0; i < workers; ++i) assignment.membership.add_worker_incarnations(100 + i);
  assignment.membership.add_server_incarnations(99);
  *assignment.membership.mutable_initial_workers() = assignment.membership.worker_incarnations();
  for (int i = 0; i < partitions; ++i) assignment.membership.add_placements();
  return assignment;
}

// A copy at an odd address, as frames may have.
inline Bytes Misaligned(const void* data, size_t size) {
  Buffer buffer;
  std::byte* const start = buffer.Prepare(size + 1);
  if (size > 0) std::memcpy(start + 1, data, size);
  return buffer.Slice(1, size);
}

// What a receiver would make of `message`.
inline absl::StatusOr<Message> OverTheWire(const Message& message) {
  const std::string header = message.header.SerializeAsString();
  std::vector<Bytes> frames(message.frames.size());
  for (size_t i = 0; i < frames.size(); ++i) {
    frames[i] = Misaligned(message.frames[i].data(), message.frames[i].size());
  }
  return ParseMessage(Misaligned(header.data(), header.size()), std::move(frames));
}

}  // namespace kvtrain

// The protocol's limits. docs/protocol.md lists them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvtrain {

constexpr uint32_t kProtocolVersion = 8;

constexpr size_t kMaxFrameBytes = size_t{256} << 20;
constexpr size_t kMaxKeyBytes = 1024;
constexpr size_t kMaxDimensions = 32;
constexpr uint64_t kMaxKeyValues = uint64_t{1} << 48;
constexpr uint64_t kMaxRowValues = uint64_t{1} << 20;
constexpr int kMaxCollectionTables = 4096;
constexpr uint64_t kMaxChunkValues = uint64_t{1} << 24;
// No optimizer keeps more values of state than this for one value.
constexpr uint64_t kMaxStatePerValue = 3;

constexpr int kMaxWorkers = 4096;
constexpr int kMaxPartitions = 4096;
// Of one server.
constexpr size_t kMaxQueues = 32;

// How many of a worker's pushes a server holds for one chunk. Later ones wait in the client.
constexpr size_t kRoundWindow = 4;

// ZeroMQ delivers a message only when all of it has arrived, so one is closed at this many frame
// bytes. That lets a key's first chunks be summed while its last are on their way.
constexpr size_t kBatchBytes = 256 << 10;
// Through shared memory all of a message arrives at once, and fewer of them mean fewer wake-ups.
constexpr size_t kSharedBatchBytes = 1 << 20;

constexpr size_t BatchBytes(bool shares_memory) {
  return shares_memory ? kSharedBatchBytes : kBatchBytes;
}

}  // namespace kvtrain

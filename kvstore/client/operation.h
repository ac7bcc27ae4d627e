#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/bytes.h"
#include "kvstore/client/key.h"
#include "kvstore/wire/request_specs.h"

namespace kvtrain {

// One call to the store, cut into a part for each chunk or partition. The calling thread prepares
// it, and then leaves it to the thread that runs the core until it is done. Operations are reused,
// so that a training step allocates nothing.
class Operation {
 public:
  struct Part {
    uint32_t partition = 0;
    uint64_t chunk = 0;
    // The part's frame, within `payload`.
    size_t offset = 0;
    size_t bytes = 0;
  };

  // What an operation with no key carries.
  struct Control {
    // Nobody enters the job at this barrier or join.
    bool closed = false;
    // The core inserted this request for admission ahead of a push, so no caller waits for it.
    bool internal = false;
    std::optional<proto::Admission> admission;
    // These three are a control request's. The replies are by partition.
    std::string task;
    proto::Outcome outcome;
    std::vector<proto::Reply> replies;
  };

  // A device's work on the payload, which is not to be sent before the readback has filled it.
  struct DeviceEncode {
    Device* device;
    Codec codec;
    std::unique_ptr<Readback> readback;
    std::byte* out;
  };

  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  // Prepares it for reuse, keeping its memory.
  void Reset(proto::Request::Action new_action, Key* new_key);
  void AddPartForEachPartition(size_t partitions);

  // Fills in all of a request but its parts.
  virtual void Describe(proto::Request& request) const;
  // "a pull of key 'w'", "a barrier", and so on.
  std::string Label() const;

  virtual uint64_t ViewVersion(const Part& /*part*/) const { return 0; }
  // Takes the reply to one part of a pull.
  virtual absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame);

  proto::Request::Action action = proto::Request::EXCHANGE;
  // Null for a barrier, a join, a leave or a control request.
  Key* key = nullptr;
  Control control;
  int priority = 0;
  std::optional<PushSpec> push;
  std::optional<PullSpec> pull;
  std::vector<Part> parts;
  Buffer payload;
  bool frees_payload = false;
  std::optional<DeviceEncode> encode;
  // Null unless the output is on a device, which may still be writing it when the operation is
  // done.
  Device* output_device = nullptr;
  uint64_t bytes_saved = 0;
  // Nobody will wait for it, so an error goes to the next caller that waits.
  bool detached = false;

  // Set by the core.
  uint64_t generation = 0;
  uint64_t round = 0;
  size_t open_parts = 0;
  absl::Status status;

  // Guarded by the driver's mutex.
  bool done = false;

 protected:
  // Takes note of the codec that a reply says another worker has chosen.
  absl::Status FollowCodec(const proto::Reply& reply) const;
};

}  // namespace kvtrain

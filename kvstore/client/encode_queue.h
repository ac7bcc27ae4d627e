#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "kvstore/client/client_driver.h"

namespace kvtrain {

// Holds an operation back until a device has encoded its values, and later ones behind it. A thread
// of its own waits for the device, so the caller can go on with its backward pass. A device that
// fails ends the job, since its push has been accepted and cannot be sent. Thread-safe.
class EncodeQueue {
 public:
  // What a device has found in one gradient.
  struct Encoded {
    Key* key;
    Codec codec;
    EncodeCounts counts;
  };

  EncodeQueue(ClientDriver& driver, Member& member, InterruptCheck check_interrupt);
  ~EncodeQueue();

  // As ClientDriver::Submit. An operation that is held stays so until the next Launch.
  absl::Status Submit(const std::shared_ptr<Operation>& operation);
  // Has the devices start on all that they have collected.
  void Launch();
  // Launches, and waits until the driver has all that has been submitted so far. Returns whether
  // anything was held.
  bool Drain();
  // Whether a key has so many operations here that its caller should drain them.
  bool IsCrowded();

  // Returns what has been encoded since the last call.
  std::vector<Encoded> TakeEncoded();

 private:
  void Run();
  void Fail(const absl::Status& cause);

  ClientDriver& driver_;
  Member& member_;
  const InterruptCheck check_interrupt_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Operation>> held_;
  // These count operations from the start. `held_` has those that are submitted but not passed on.
  uint64_t submitted_ = 0;
  uint64_t launched_ = 0;
  uint64_t passed_on_ = 0;
  // The queue is crowded until this many have been passed on.
  uint64_t crowded_until_ = 0;
  // The devices that have collected work since the last launch.
  std::vector<Device*> devices_;
  std::vector<Encoded> encoded_;
  bool stopping_ = false;
  // Started by the first operation that is held.
  std::thread thread_;
};

}  // namespace kvtrain

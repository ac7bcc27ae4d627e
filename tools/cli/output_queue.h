#pragma once

#include <memory>
#include <string>

namespace kvtrain {

// Writes on a thread of its own, so that a terminal or a pipe that has stopped taking output does
// not stop the caller. A slow reader gets everything. For one that is stuck, what is beyond 16 MiB
// is dropped, and a line on standard error then says so.
class OutputQueue {
 public:
  OutputQueue();
  OutputQueue(const OutputQueue&) = delete;
  OutputQueue& operator=(const OutputQueue&) = delete;
  ~OutputQueue();

  void Write(int descriptor, std::string line);
  // Waits until all has been written or, unless `patient`, the reader is stuck.
  void Drain(bool wait_if_stuck);

 private:
  struct State;

  // Shared with the thread, which is left behind if it is stuck.
  const std::shared_ptr<State> state_;
};

}  // namespace kvtrain

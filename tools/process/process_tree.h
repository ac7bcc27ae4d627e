#pragma once

#include <sys/types.h>

#include <cstdint>

namespace kvtrain {

// A child on this host with its descendants, since a worker's command may be a wrapper script. It
// must not be used once the child has been reaped.
class ProcessTree {
 public:
  struct Activity {
    uint64_t bytes_read = 0;
    // A signal has stopped one of the processes.
    bool stopped = false;
  };

  explicit ProcessTree(pid_t child) : child_(child) {}

  Activity Sample() const;

  // Sends SIGTERM to the child if that has a handler, or else to `program` if that is a descendant
  // with one. Returns false if neither has a handler, in which case neither would save anything.
  bool Terminate(pid_t program);
  // Ends a wrapper whose program has exited since Terminate(), so that its script does not go on.
  void EndIdleWrapper();

 private:
  pid_t child_;
  // The descendant that was signalled in the child's place, or 0.
  pid_t program_ = 0;
};

}  // namespace kvtrain

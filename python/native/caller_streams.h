#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "python/native/array.h"

namespace kvtrain::python {

// The CUDA streams on which a caller uses some arrays, each once. Its methods need no GIL.
class CallerStreams {
 public:
  void Add(const Array& array);

  // Makes the devices' later work wait for what the caller has queued.
  void Enter() const;
  // Makes the caller's later work wait for what the devices have been given. With `blocks`, or if a
  // stream is unknown, that is by a wait of this thread.
  absl::Status Leave(bool blocks) const;

 private:
  struct Use {
    bool operator==(const Use&) const = default;

    Device* device;
    std::optional<intptr_t> stream;
  };

  std::vector<Use> uses_;
};

}  // namespace kvtrain::python

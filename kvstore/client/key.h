#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/device.h"
#include "kernels/optimizer.h"
#include "kvstore/base/bytes.h"
#include "kvstore/client/threshold_watch.h"
#include "kvstore/options.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// What a client holds for a key that it has declared.
struct Key {
  void ForgetResidual() {
    residual = {};
    loaded_residual = std::vector<float>();
  }

  // Never reused, not even by a later key of the same name.
  const uint64_t id;
  const KeyLayout layout;
  // For its frames; it may be null.
  Arena* const arena = nullptr;

  // These belong to the calling thread.
  std::optional<optim::Optimizer> optimizer;
  Compression compression;
  DeviceArray<float> residual;
  // From a checkpoint. It becomes the residual when a gradient shows on which device that lives.
  std::vector<float> loaded_residual;
  ThresholdWatch watch;
  // Of the gradient that waits on the servers for this key's next push.
  std::optional<Codec> staged;
  // The next push tells the servers to drop their residual too.
  bool residual_dropped = false;
  // Seeds the rounding of compressed rows.
  uint64_t row_pushes = 0;

  // The values that 2bit-auto lets workers see, and each chunk's version of them. The calling
  // thread allocates them once; their contents belong to the thread that runs the core.
  DeviceArray<float> view;
  std::vector<uint64_t> view_versions;

  // Guarded by the driver's mutex.
  size_t open_operations = 0;
};

}  // namespace kvtrain

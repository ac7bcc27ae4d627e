#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/device.h"
#include "kvstore/base/bytes.h"
#include "kvstore/client/job_compression.h"
#include "kvstore/client/threshold_watch.h"
#include "kvstore/options.h"
#include "kvstore/wire/key_layout.h"
#include "kvstore/wire/request_specs.h"

namespace kvtrain {

class RowRoutes;

// What a client holds for a key that it has declared.
struct Key {
  void ForgetResidual() {
    residual = {};
    loaded_residual = std::vector<float>();
  }

  bool follows_job_compression() const { return job_compression && !chosen_compression; }
  Compression compression() const {
    return follows_job_compression() ? job_compression->Get()
                                     : chosen_compression.value_or(Compression());
  }

  // The key's next push, with the settings that travel in it.
  PushSpec DescribePush(bool has_gradient, std::optional<double> weight, const Codec& codec) const {
    PushSpec push{has_gradient, weight, codec};
    if (setting) push.optimizer = setting->optimizer;
    push.optimizer_revision = setting ? setting->revision : 0;
    push.shares_codec = job_compression && chosen_compression;
    return push;
  }

  // Never reused, not even by a later key of the same name.
  const uint64_t id;
  const KeyLayout layout;
  // Where the key's frames are allocated; it may be null.
  Arena* const arena = nullptr;
  // Null in a job of one worker.
  std::unique_ptr<JobCompression> job_compression;

  // These belong to the calling thread.
  std::optional<OptimizerSetting> setting;
  // The last revision of `setting` that has left for the servers.
  uint64_t sent_revision = 0;
  std::optional<Compression> chosen_compression;
  DeviceArray<float> residual;
  // The residual from a checkpoint. It moves to `residual` once a gradient shows which device that
  // is on.
  std::vector<float> loaded_residual;
  ThresholdWatch watch;
  // The codec of the gradient that is staged on the servers for this key's next push.
  std::optional<Codec> staged;
  // The next push tells the servers to drop their residual too.
  bool residual_dropped = false;
  // Seeds the rounding of compressed rows.
  uint64_t row_pushes = 0;
  // The routes of the latest pull of rows, for a push of the same ids.
  std::shared_ptr<const RowRoutes> routes;

  // The values that compression lets workers see, and each chunk's version of them. The calling
  // thread allocates them once; their contents belong to the thread that runs the core. A
  // row-sparse key has no view, and a version for each partition's changed rows.
  DeviceArray<float> view;
  std::vector<uint64_t> view_versions;

  // Guarded by the driver's mutex.
  size_t open_operations = 0;
  // Guarded by the EncodeQueue's mutex.
  size_t held_operations = 0;
};

}  // namespace kvtrain

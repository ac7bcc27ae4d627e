// Reaching a GPU without the libraries that layers need on the CPU.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda/entry_points.h"
#include "kernels/device.h"

namespace kvtrain {

// The Device for a caller's tensors on that GPU. It lives as long as the process, and every call
// for one ordinal gives the same. Thread-safe.
absl::StatusOr<Device*> OpenGpu(int ordinal);

// Loads libkvtrain_cuda.so, for good. `device` names what was asked for in the error.
absl::StatusOr<const GpuEntryPoints*> LoadGpuLibrary(const std::string& device);

absl::Status CannotUseDevice(const std::string& device, const std::string& cause);

}  // namespace kvtrain

// Opens a GPU without linking oneDNN and OpenBLAS, which layers need on the CPU.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda/entry_points.h"
#include "kernels/device.h"

namespace kvtrain {

class KernelRunner;

// The Device for a caller's tensors on that GPU. It lives as long as the process, and every call
// for one ordinal gives the same. Thread-safe.
absl::StatusOr<Device*> OpenGpu(int ordinal);

// What runs kernels on a caller's tensors on that GPU, on a stream of its own. Its lifetime and
// thread safety are as for OpenGpu.
absl::StatusOr<KernelRunner*> OpenGpuRunner(int ordinal);

// Loads libkvtrain_cuda.so at its first call, and never unloads it. The error is NotFound if only
// the CUDA runtime is missing.
const absl::StatusOr<const GpuEntryPoints*>& GpuLibrary();

// The same, with an error that names `device`.
absl::StatusOr<const GpuEntryPoints*> LoadGpuLibrary(const std::string& device);

absl::Status CannotUseDevice(const std::string& device, const std::string& cause);

}  // namespace kvtrain

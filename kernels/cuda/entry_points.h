// The one symbol of the GPU library, which is loaded at run time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace kvtrain {

class Compute;
class ComputeGroup;
class Device;

enum class NvidiaLibrary : uint8_t { kRuntime, kCublas, kCudnn, kNccl };

// Returns a handle for dlsym, or null with the cause and its remedy in `error`.
using NvidiaLoader = void* (*)(NvidiaLibrary library, std::string& error);

// Each sets `error` if it fails.
struct GpuEntryPoints {
  // Returns at least 1, unless it fails.
  int (*count_gpus)(std::string& error);
  // Loads a library and finds its functions, as its first use would. It needs no driver.
  void (*import_library)(NvidiaLibrary library, std::string& error);
  std::unique_ptr<Device> (*open_device)(int ordinal, std::string& error);
  std::unique_ptr<Compute> (*open_compute)(int ordinal, std::string& error);
  // The members must come from open_compute, and be on different GPUs.
  std::unique_ptr<ComputeGroup> (*join_with_nccl)(std::vector<std::unique_ptr<Compute>> members,
                                                  std::string& error);
};

extern "C" const GpuEntryPoints* KvtrainGpuEntryPoints(NvidiaLoader loader);

}  // namespace kvtrain

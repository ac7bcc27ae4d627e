// The one symbol of the GPU library, which is loaded at run time.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace kvtrain {

class Compute;
class ComputeGroup;
class Device;

// Each sets `error` if the GPUs cannot be used.
struct GpuEntryPoints {
  std::unique_ptr<Device> (*open_device)(int ordinal, std::string& error);
  std::unique_ptr<Compute> (*open_compute)(int ordinal, std::string& error);
  // The members must come from open_compute, and be on different GPUs.
  std::unique_ptr<ComputeGroup> (*join_with_nccl)(std::vector<std::unique_ptr<Compute>> members,
                                                  std::string& error);
};

extern "C" const GpuEntryPoints* KvtrainGpuEntryPoints();

}  // namespace kvtrain

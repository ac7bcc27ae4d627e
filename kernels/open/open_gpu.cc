#include "kernels/open/open_gpu.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "kernels/ops/compute.h"

namespace kvtrain {
namespace {

// Calls a member of GpuEntryPoints once for each GPU, and keeps what it returns.
template <typename T, auto entry_point>
absl::StatusOr<T*> OpenOnce(int ordinal) {
  // Never destroyed: CUDA may have shut down by the time that static destructors run.
  static auto& opened = *new std::map<int, std::unique_ptr<T>>();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const auto found = opened.find(ordinal); found != opened.end()) return found->second.get();

  const std::string name = "cuda:" + std::to_string(ordinal);
  const absl::StatusOr<const GpuEntryPoints*> library = LoadGpuLibrary(name);
  if (!library.ok()) return library.status();
  std::string error;
  std::unique_ptr<T> made = ((*library)->*entry_point)(ordinal, error);
  if (!error.empty()) return CannotUseDevice(name, error);
  return (opened[ordinal] = std::move(made)).get();
}

}  // namespace

absl::Status CannotUseDevice(const std::string& device, const std::string& cause) {
  return absl::InvalidArgumentError("cannot use device " + device + ": " + cause);
}

absl::StatusOr<const GpuEntryPoints*> LoadGpuLibrary(const std::string& device) {
  // Never closed: CUDA does not survive being unloaded.
  void* library = dlopen("libkvtrain_cuda.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "KvtrainGpuEntryPoints");
  if (entry != nullptr) return reinterpret_cast<decltype(&KvtrainGpuEntryPoints)>(entry)();
  return CannotUseDevice(device, std::string(dlerror()) +
                                     " (kvtrain must be built where nvcc is found, and the CUDA "
                                     "libraries that it was built with must be installed here)");
}

absl::StatusOr<Device*> OpenGpu(int ordinal) {
  return OpenOnce<Device, &GpuEntryPoints::open_device>(ordinal);
}

absl::StatusOr<KernelRunner*> OpenGpuRunner(int ordinal) {
  return OpenOnce<KernelRunner, &GpuEntryPoints::open_compute>(ordinal);
}

}  // namespace kvtrain

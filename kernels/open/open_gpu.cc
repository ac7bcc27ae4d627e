#include "kernels/open/open_gpu.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "absl/strings/match.h"
#include "kernels/open/nvidia_libraries.h"
#include "kernels/ops/compute.h"

namespace kvtrain {
namespace {

void* LoadForGpuLibrary(NvidiaLibrary library, std::string& error) {
  const absl::StatusOr<void*> handle = LoadNvidiaLibrary(library);
  error = std::string(handle.status().message());
  return handle.value_or(nullptr);
}

absl::StatusOr<const GpuEntryPoints*> FindEntryPoints() {
  // The GPU library links the runtime, and takes the one that is loaded.
  const absl::StatusOr<void*> runtime = LoadNvidiaLibrary(NvidiaLibrary::kRuntime);
  // Never closed: CUDA does not survive being unloaded.
  void* library = dlopen("libkvtrain_cuda.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "KvtrainGpuEntryPoints");
  if (entry != nullptr) {
    return reinterpret_cast<decltype(&KvtrainGpuEntryPoints)>(entry)(LoadForGpuLibrary);
  }
  const std::string cause = dlerror();
  if (!runtime.ok() && absl::StrContains(cause, "libcudart")) return runtime.status();
  return absl::FailedPreconditionError(cause + " (kvtrain must be built where nvcc is found)");
}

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

const absl::StatusOr<const GpuEntryPoints*>& GpuLibrary() {
  static const auto& library = *new absl::StatusOr<const GpuEntryPoints*>(FindEntryPoints());
  return library;
}

absl::StatusOr<const GpuEntryPoints*> LoadGpuLibrary(const std::string& device) {
  if (GpuLibrary().ok()) return *GpuLibrary();
  return CannotUseDevice(device, std::string(GpuLibrary().status().message()));
}

absl::StatusOr<Device*> OpenGpu(int ordinal) {
  return OpenOnce<Device, &GpuEntryPoints::open_device>(ordinal);
}

absl::StatusOr<KernelRunner*> OpenGpuRunner(int ordinal) {
  return OpenOnce<KernelRunner, &GpuEntryPoints::open_compute>(ordinal);
}

}  // namespace kvtrain

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "kernels/open/nvidia_libraries.h"
#include "kernels/open/open_gpu.h"
#include "tools/observe/checks.h"

namespace kvtrain {
namespace {

// `gpu_library` is null if it cannot be loaded.
CheckResult CheckNvidiaLibrary(NvidiaLibrary library, const GpuEntryPoints* gpu_library,
                               CheckResult::Level if_missing) {
  const absl::StatusOr<void*> handle = LoadNvidiaLibrary(library);
  std::string error(handle.status().message());
  if (gpu_library != nullptr) gpu_library->import_library(library, error);
  if (!error.empty()) return {if_missing, NameOf(library), error};
  const std::filesystem::path file = LoadedFileOf(*handle);
  return {CheckResult::Level::kOk, NameOf(library), file.lexically_normal()};
}

absl::StatusOr<int> CountUsableGpus(const GpuEntryPoints& gpu_library) {
  std::string error;
  const int count = gpu_library.count_gpus(error);
  if (!error.empty()) return absl::NotFoundError(error);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (const absl::StatusOr<Device*> gpu = OpenGpu(ordinal); !gpu.ok()) return gpu.status();
  }
  return count;
}

}  // namespace

std::vector<CheckResult> CheckGpus() {
  using enum CheckResult::Level;
  // If a driver is loaded, the user probably wants the GPU, so what keeps it from use is a problem.
  const bool has_driver = std::filesystem::exists("/dev/nvidiactl");
  const CheckResult::Level unusable = has_driver ? kProblem : kNote;

  std::vector<CheckResult> results;
  const absl::StatusOr<const GpuEntryPoints*>& gpu_library = GpuLibrary();
  const bool lacks_runtime = absl::IsNotFound(gpu_library.status());
  if (gpu_library.ok() || lacks_runtime) {
    using enum NvidiaLibrary;
    for (const NvidiaLibrary library : {kRuntime, kCublas, kCudnn, kNccl}) {
      results.push_back(CheckNvidiaLibrary(library, gpu_library.value_or(nullptr),
                                           library == kRuntime ? unusable : kNote));
    }
  }
  absl::StatusOr<int> count = absl::NotFoundError("none can be used without CUDA");
  if (!lacks_runtime) {
    count = gpu_library.ok() ? CountUsableGpus(**gpu_library) : gpu_library.status();
  }
  if (count.ok()) {
    results.push_back({kOk, "GPU", absl::StrCat(*count, " usable")});
  } else {
    results.push_back({lacks_runtime ? kNote : unusable, "GPU",
                       std::string(count.status().message()),
                       has_driver ? "mend that, or train with --device cpu"
                                  : "only a GPU needs NVIDIA's driver, and none is loaded here"});
  }
  return results;
}

}  // namespace kvtrain

#include "kernels/open_compute.h"

#include <dlfcn.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/cpu/cpu_compute.h"

namespace kvtrain {
namespace {

absl::StatusOr<std::unique_ptr<Compute>> OpenCuda(const std::string& name, int ordinal) {
  // Never closed: CUDA does not survive being unloaded.
  void* library = dlopen("libkvtrain_cuda.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "KvtrainOpenCuda");
  if (entry == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot use device ", name, ": ", dlerror(),
        " (kvtrain must be built where nvcc is found, and CUDA must be installed here)"));
  }
  std::string error;
  std::unique_ptr<Compute> compute(
      reinterpret_cast<decltype(&KvtrainOpenCuda)>(entry)(ordinal, &error));
  if (compute) return compute;
  return absl::InvalidArgumentError(absl::StrCat("cannot use device ", name, ": ", error));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Compute>> OpenCompute(const std::string& name, int threads) {
  if (name == "cpu") return cpu::MakeCompute(threads);
  absl::string_view rest = name;
  int ordinal = 0;
  if (name == "cuda" ||
      (absl::ConsumePrefix(&rest, "cuda:") && absl::SimpleAtoi(rest, &ordinal) && ordinal >= 0)) {
    return OpenCuda(name, ordinal);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown device '", name, "'; use cpu, cuda or cuda:N"));
}

}  // namespace kvtrain

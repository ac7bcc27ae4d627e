#include "kernels/open/open_compute.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/cpu/cpu_compute.h"
#include "kernels/open/open_gpu.h"

namespace kvtrain {
namespace {

absl::StatusOr<std::vector<int>> OwnGpu() {
  const absl::StatusOr<const GpuEntryPoints*> library = LoadGpuLibrary("cuda");
  if (!library.ok()) return library.status();
  std::string error;
  const int gpus = (*library)->count_gpus(error);
  if (!error.empty()) return CannotUseDevice("cuda", error);
  const absl::StatusOr<int> ordinal = GpuOfWorker(std::getenv("LOCAL_RANK"), gpus);
  if (!ordinal.ok()) return ordinal.status();
  return std::vector{*ordinal};
}

absl::StatusOr<std::vector<int>> ParseGpus(const std::string& name) {
  if (name == "cuda") return OwnGpu();
  const absl::Status unknown = absl::InvalidArgumentError(
      absl::StrCat("unknown device '", name, "'; use cpu, cuda, cuda:N or cuda:N,M,..."));
  absl::string_view list = name;
  if (!absl::ConsumePrefix(&list, "cuda:")) return unknown;
  std::vector<int> ordinals;
  for (const absl::string_view word : absl::StrSplit(list, ',')) {
    int ordinal = 0;
    if (!absl::SimpleAtoi(word, &ordinal) || ordinal < 0) return unknown;
    if (std::count(ordinals.begin(), ordinals.end(), ordinal) > 0) {
      return CannotUseDevice(name, absl::StrCat("it names GPU ", ordinal, " twice"));
    }
    ordinals.push_back(ordinal);
  }
  return ordinals;
}

absl::StatusOr<ComputeGroup::Members> OpenMembers(const std::string& name, int threads) {
  ComputeGroup::Members members;
  if (name == "cpu") {
    members.push_back(cpu::MakeCompute(threads));
    return members;
  }
  const absl::StatusOr<std::vector<int>> ordinals = ParseGpus(name);
  if (!ordinals.ok()) return ordinals.status();
  const absl::StatusOr<const GpuEntryPoints*> library = LoadGpuLibrary(name);
  if (!library.ok()) return library.status();
  for (const int ordinal : *ordinals) {
    std::string error;
    members.push_back((*library)->open_compute(ordinal, error));
    if (!error.empty()) return CannotUseDevice(name, error);
  }
  return members;
}

}  // namespace

absl::StatusOr<int> GpuOfWorker(const char* local_rank, int gpus) {
  if (local_rank == nullptr || *local_rank == '\0') return 0;
  int rank = 0;
  if (absl::SimpleAtoi(local_rank, &rank) && rank >= 0) return rank % gpus;
  return CannotUseDevice("cuda", absl::StrCat("LOCAL_RANK is '", local_rank, "', and not a rank"));
}

absl::StatusOr<std::unique_ptr<Compute>> OpenCompute(const std::string& name, int threads) {
  absl::StatusOr<ComputeGroup::Members> members = OpenMembers(name, threads);
  if (!members.ok()) return members.status();
  if (members->size() > 1) return CannotUseDevice(name, "only one GPU can be used here");
  return std::move(members->front());
}

absl::StatusOr<std::unique_ptr<ComputeGroup>> OpenComputeGroup(const std::string& name, int threads,
                                                               bool force_nccl) {
  if (force_nccl && name == "cpu") return CannotUseDevice(name, "NCCL needs a GPU");
  absl::StatusOr<ComputeGroup::Members> members = OpenMembers(name, threads);
  if (!members.ok()) return members.status();
  if (members->size() == 1 && !force_nccl) {
    return std::make_unique<ComputeGroup>(*std::move(members));
  }
  std::string error;
  auto group = LoadGpuLibrary(name).value()->join_with_nccl(*std::move(members), error);
  if (!error.empty()) return CannotUseDevice(name, error);
  return group;
}

}  // namespace kvtrain

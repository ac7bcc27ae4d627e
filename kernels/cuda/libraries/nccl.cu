#include <nccl.h>

#include <utility>
#include <vector>

#include "kernels/cuda/cuda_compute.cuh"
#include "kernels/cuda/imports.cuh"

namespace kvtrain::cuda {
namespace {

struct NcclImports : Imports {
  NcclImports() : Imports(NvidiaLibrary::kNccl) {}

  KVTRAIN_IMPORT(ncclBroadcast);
  KVTRAIN_IMPORT(ncclCommAbort);
  KVTRAIN_IMPORT(ncclCommDestroy);
  KVTRAIN_IMPORT(ncclCommInitAll);
  KVTRAIN_IMPORT(ncclGetErrorString);
  KVTRAIN_IMPORT(ncclGetLastError);
  KVTRAIN_IMPORT(ncclGroupEnd);
  KVTRAIN_IMPORT(ncclGroupStart);
  KVTRAIN_IMPORT(ncclReduce);
};

const NcclImports& Nccl() {
  static const NcclImports& imports = *new NcclImports();
  return imports;
}

// One thread drives all GPUs, so each collective's calls form an NCCL group. Its failures are the
// first member's.
class NcclGroup final : public ComputeGroup {
 public:
  explicit NcclGroup(Members members) : ComputeGroup(std::move(members)) {
    std::vector<int> ordinals;
    for (size_t i = 0; i < size(); ++i) ordinals.push_back(Member(i).stream().ordinal());
    communicators_.resize(size());
    Member(0).stream().Run([&](cudaStream_t) {
      Check(
          Nccl().ncclCommInitAll(communicators_.data(), static_cast<int>(size()), ordinals.data()),
          "ncclCommInitAll");
    });
    if (HasFailed()) communicators_.clear();
  }

  ~NcclGroup() override {
    // Destroying waits for the work under way, which after a failure may never end.
    const auto close = HasFailed() ? Nccl().ncclCommAbort : Nccl().ncclCommDestroy;
    Member(0).stream().Release([&] {
      for (ncclComm_t communicator : communicators_) Check(close(communicator), "closing NCCL");
    });
  }

  void Reduce(float* const* buffers, size_t count) override {
    OnEveryMember("ncclReduce", [&](size_t i) {
      return Nccl().ncclReduce(buffers[i], buffers[i], count, ncclFloat, ncclSum, kRoot,
                               communicators_[i], Member(i).store_device().stream().handle());
    });
  }

  void Broadcast(float* const* buffers, size_t count) override {
    OnEveryMember("ncclBroadcast", [&](size_t i) {
      return Nccl().ncclBroadcast(buffers[i], buffers[i], count, ncclFloat, kRoot,
                                  communicators_[i], Member(i).stream().handle());
    });
  }

 private:
  static constexpr int kRoot = 0;

  CudaCompute& Member(size_t index) const { return static_cast<CudaCompute&>((*this)[index]); }

  bool HasFailed() const {
    for (size_t i = 0; i < size(); ++i) {
      if (!Member(i).device().Error().empty() || !Member(i).store_device().Error().empty()) {
        return true;
      }
    }
    return false;
  }

  // A collective that one member misses would hang the others, so it is all or none.
  template <typename Queue>
  void OnEveryMember(const char* what, const Queue& queue) {
    if (HasFailed()) return;
    Member(0).stream().Run([&](cudaStream_t) {
      if (!Check(Nccl().ncclGroupStart(), "ncclGroupStart")) return;
      for (size_t i = 0; i < size(); ++i) Check(queue(i), what);
      Check(Nccl().ncclGroupEnd(), what);
    });
  }

  bool Check(ncclResult_t result, const char* what) {
    if (result == ncclSuccess) return true;
    Member(0).stream().Fail(std::string(what) + ": " + Nccl().ncclGetErrorString(result) + " " +
                            Nccl().ncclGetLastError(nullptr));
    return false;
  }

  std::vector<ncclComm_t> communicators_;
};

}  // namespace

std::string ImportNccl() { return Nccl().error(); }

std::unique_ptr<ComputeGroup> JoinWithNccl(ComputeGroup::Members members, std::string& error) {
  error = ImportNccl();
  if (!error.empty()) return nullptr;
  auto group = std::make_unique<NcclGroup>(std::move(members));
  error = (*group)[0].device().Error();
  return group;
}

}  // namespace kvtrain::cuda

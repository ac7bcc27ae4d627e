// Apart from the rest of CudaCompute, because CUB is slow to compile.
#include <thrust/iterator/counting_iterator.h>

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

#include "kernels/cuda/cuda_compute.cuh"

namespace kvtrain::cuda {

void CudaCompute::GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) {
  // The scratch memory holds the sorted ids, the number of groups, and then CUB's own.
  const size_t own_bytes = (count + 1) * sizeof(uint64_t);
  const int items = static_cast<int>(count);
  uint64_t* sorted = nullptr;
  uint64_t* found = nullptr;
  // Without memory, each only says how much it needs. The sort is stable.
  const auto sort = [&](void* memory, size_t bytes) {
    stream().Run([&](cudaStream_t handle) {
      stream().Check(
          cub::DeviceRadixSort::SortPairs(memory, bytes, ids, sorted, groups.offsets.data(),
                                          groups.positions.data(), items, 0, 64, handle),
          "sorting ids");
    });
    return bytes;
  };
  const auto select = [&](void* memory, size_t bytes) {
    stream().Run([&](cudaStream_t handle) {
      stream().Check(cub::DeviceSelect::UniqueByKey(
                         memory, bytes, sorted, thrust::counting_iterator<uint64_t>(0),
                         groups.ids.data(), groups.offsets.data(), found, items, handle),
                     "finding distinct ids");
    });
    return bytes;
  };
  groups.count = 0;
  const size_t cub_bytes = count == 0 ? 0 : std::max(sort(nullptr, 0), select(nullptr, 0));
  groups.Reserve(device_, count, own_bytes + cub_bytes);
  if (!stream().Error().empty()) return;
  if (count > 0) {
    sorted = reinterpret_cast<uint64_t*>(groups.scratch.data());
    found = sorted + count;
    // Until they are known, the offsets hold the positions that are to be sorted.
    Run(ops::Enumerate{count, groups.offsets.data()});
    sort(groups.scratch.data() + own_bytes, cub_bytes);
    select(groups.scratch.data() + own_bytes, cub_bytes);
    device_.Download(found, sizeof(groups.count), &groups.count);
  }
  if (!stream().Error().empty()) groups.count = 0;
  device_.Upload(&count, sizeof(count), groups.offsets.data() + groups.count);
}

}  // namespace kvtrain::cuda

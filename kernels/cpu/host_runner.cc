#include "kernels/cpu/host_runner.h"

#include <hwy/contrib/sort/vqsort.h>

#include "kernels/cpu/run_kernel.h"

namespace kvtrain::cpu {
namespace {

class HostKernelRunner final : public KernelRunner {
 public:
  Device& device() override { return HostDevice(); }

  void Run(const ops::Kernel& kernel) override { RunKernel(kernel); }

  void GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) override {
    // Each id is the high half of a key and its position the low, which makes the sort stable.
    groups.Reserve(device(), count, count * sizeof(hwy::uint128_t));
    auto* keys = reinterpret_cast<hwy::uint128_t*>(groups.scratch.data());
    for (size_t i = 0; i < count; ++i) keys[i] = {.lo = i, .hi = ids[i]};
    thread_local const hwy::Sorter sort;
    sort(keys, count, hwy::SortAscending());
    groups.count = 0;
    for (size_t i = 0; i < count; ++i) {
      groups.positions.data()[i] = keys[i].lo;
      if (i > 0 && keys[i].hi == keys[i - 1].hi) continue;
      groups.ids.data()[groups.count] = keys[i].hi;
      groups.offsets.data()[groups.count++] = i;
    }
    groups.offsets.data()[groups.count] = count;
  }
};

}  // namespace

KernelRunner& HostRunner() {
  static HostKernelRunner runner;
  return runner;
}

}  // namespace kvtrain::cpu

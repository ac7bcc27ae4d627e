#include "kernels/cpu/run_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/run_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {
namespace {

template <typename Kernel>
void RunEach(const Kernel& kernel) {
  const size_t items = kernel.Items();
  for (size_t item = 0; item < items; ++item) kernel.template Run<HostWarp>(item);
}

// Flattening brings all of a kernel's loops under this instruction set. The kernel is copied so
// that the compiler knows that no store changes its arguments.
template <typename Kernel>
HWY_FLATTEN HWY_NOINLINE void RunItems(const Kernel& given) {
  const Kernel kernel = given;
  RunEach(kernel);
}

size_t& RowWidth(ops::SparseProduct& kernel) { return kernel.right.width; }
size_t& RowWidth(ops::FactorPairs& kernel) { return kernel.width; }
size_t& RowWidth(ops::FactorGradient& kernel) { return kernel.width; }
template <typename Kernel>
size_t& RowWidth(ops::SumChunks<Kernel>& chunks) {
  return RowWidth(chunks.kernel);
}

// Setting up a loop takes longer than a short row does, so the usual widths of a table's rows get
// code in which they are constants.
template <size_t kWidth, typename Kernel>
HWY_FLATTEN HWY_NOINLINE void RunWithWidth(const Kernel& given) {
  Kernel kernel = given;
  RowWidth(kernel) = kWidth;
  RunEach(kernel);
}

template <typename Kernel>
void RunOne(Kernel kernel) {
  if constexpr (requires { RowWidth(kernel); }) {
    if (RowWidth(kernel) == 1) return RunWithWidth<1>(kernel);
    if (RowWidth(kernel) == 8) return RunWithWidth<8>(kernel);
    if (RowWidth(kernel) == 16) return RunWithWidth<16>(kernel);
  }
  RunItems(kernel);
}

}  // namespace

void RunAny(const ops::Kernel& kernel) {
  std::visit([](const auto& one) { RunOne(one); }, kernel);
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {

HWY_EXPORT(RunAny);

void RunKernel(const ops::Kernel& kernel) { HWY_DYNAMIC_DISPATCH(RunAny)(kernel); }

}  // namespace kvtrain::cpu
#endif

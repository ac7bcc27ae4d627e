#include "kernels/cpu/run_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/run_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {
namespace {

// Flattening brings all of a kernel's loops under this instruction set. The kernel is copied so
// that the compiler knows that no store changes its arguments.
template <typename Kernel>
HWY_FLATTEN HWY_NOINLINE void RunItems(const Kernel& given) {
  const Kernel kernel = given;
  const size_t items = kernel.Items();
  for (size_t item = 0; item < items; ++item) kernel.template Run<HostWarp>(item);
}

}  // namespace

void RunAny(const ops::Kernel& kernel) {
  std::visit([](const auto& one) { RunItems(one); }, kernel);
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {

HWY_EXPORT(RunAny);

void RunKernel(const ops::Kernel& kernel) { HWY_DYNAMIC_DISPATCH(RunAny)(kernel); }

}  // namespace kvtrain::cpu
#endif

// Included once for each instruction set, hence the toggling guard.
#if defined(KVTRAIN_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVTRAIN_VECTORS_INL_H
#undef KVTRAIN_VECTORS_INL_H
#else
#define KVTRAIN_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls body(d, i) for whole vectors and then for single lanes, so no kernel has a tail of its own.
template <typename T, typename Body>
HWY_INLINE void ForEachVector(size_t count, const Body& body) {
  const hn::ScalableTag<T> whole;
  const size_t lanes = hn::Lanes(whole);
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) body(whole, i);
  for (; i < count; ++i) body(hn::CappedTag<T, 1>(), i);
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

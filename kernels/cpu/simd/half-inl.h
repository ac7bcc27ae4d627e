// kernels/half.h on vectors. Highway's own conversions round differently from target to target.
#if defined(KVTRAIN_HALF_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVTRAIN_HALF_INL_H
#undef KVTRAIN_HALF_INL_H
#else
#define KVTRAIN_HALF_INL_H
#endif

#include "kernels/cpu/simd/vectors-inl.h"
#include "kernels/half.h"

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {

template <class D>
using IntsOf = hn::RebindToSigned<D>;

template <class D>
HWY_INLINE hn::Vec<IntsOf<D>> Splat(D /*d*/, uint32_t bits) {
  return hn::Set(IntsOf<D>(), static_cast<int32_t>(bits));
}

template <class D>
HWY_INLINE hn::Vec<IntsOf<D>> LoadHalves(D /*d*/, const void* in) {
  const hn::Rebind<uint16_t, D> halves;
  return hn::PromoteTo(IntsOf<D>(), hn::LoadU(halves, static_cast<const uint16_t*>(in)));
}

// Stores 15 bits of `magnitude` under the sign of `value`.
template <class D>
HWY_INLINE void StoreHalves(D d, hn::Vec<IntsOf<D>> magnitude, hn::Vec<D> value, void* out) {
  const hn::Rebind<uint16_t, D> halves;
  const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(IntsOf<D>(), value)), Splat(d, 0x8000));
  hn::StoreU(hn::DemoteTo(halves, hn::Or(magnitude, sign)), halves, static_cast<uint16_t*>(out));
}

template <class D>
HWY_INLINE hn::Vec<D> LoadWide(D d, const BFloat16* in) {
  return hn::BitCast(d, hn::ShiftLeft<16>(LoadHalves(d, in)));
}

template <class D>
HWY_INLINE hn::Vec<D> LoadWide(D d, const Float16* in) {
  const auto half = LoadHalves(d, in);
  const auto magnitude = hn::And(half, Splat(d, 0x7fff));
  const auto normal = hn::Add(hn::ShiftLeft<13>(magnitude), Splat(d, kFloat16Rebias));
  const auto special = hn::Or(normal, Splat(d, kFloatExponentMask));
  const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
  auto bits = hn::IfThenElse(hn::Lt(magnitude, Splat(d, 0x7c00)), normal, special);
  bits = hn::IfThenElse(hn::Lt(magnitude, Splat(d, 0x0400)), hn::BitCast(IntsOf<D>(), subnormal),
                        bits);
  return hn::BitCast(d, hn::Or(bits, hn::ShiftLeft<16>(hn::And(half, Splat(d, 0x8000)))));
}

template <class D>
HWY_INLINE hn::Vec<D> LoadWide(D d, const hn::TFromD<D>* in) {
  return hn::LoadU(d, in);
}

template <class D>
HWY_INLINE void StoreNarrow(D d, hn::Vec<D> value, BFloat16* out) {
  const auto bits = hn::BitCast(IntsOf<D>(), hn::Abs(value));
  const auto finite = hn::Min(bits, Splat(d, kFloatExponentMask));
  const auto odd = hn::And(hn::ShiftRight<16>(finite), Splat(d, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(finite, Splat(d, 0x7fff)), odd));
  StoreHalves(d, hn::IfThenElse(hn::Eq(bits, finite), rounded, Splat(d, 0x7fc0)), value, out);
}

template <class D>
HWY_INLINE void StoreNarrow(D d, hn::Vec<D> value, Float16* out) {
  const auto bits = hn::BitCast(IntsOf<D>(), hn::Abs(value));
  const auto odd = hn::And(hn::ShiftRight<13>(bits), Splat(d, 1));
  const auto normal =
      hn::ShiftRight<13>(hn::Add(hn::Sub(bits, Splat(d, kFloat16Rebias - 0xfff)), odd));
  const auto shifted = hn::BitCast(IntsOf<D>(), hn::Add(hn::Abs(value), hn::Set(d, 0.5F)));
  const auto subnormal = hn::Sub(shifted, Splat(d, BitsOf(0.5F)));
  const auto special = hn::IfThenElse(hn::Gt(bits, Splat(d, kFloatExponentMask)), Splat(d, 0x7e00),
                                      Splat(d, 0x7c00));
  auto half = hn::IfThenElse(hn::Lt(bits, Splat(d, kFloat16MinNormal)), subnormal, normal);
  half = hn::IfThenElse(hn::Lt(bits, Splat(d, kFloat16Overflow)), half, special);
  StoreHalves(d, half, value, out);
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#include "kernels/cpu/checksum.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/checksum.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A processor fetches several runs of memory at once faster than one.
constexpr size_t kRuns = 4;

template <typename Word>
uint64_t SumOfWords(const char* bytes, size_t size) {
  const hn::ScalableTag<uint64_t> d;
  const size_t step = hn::Lanes(d) * sizeof(uint64_t);
  const size_t run = size / kRuns / step * step;
  auto sums = hn::Zero(d);
  for (size_t first = 0; first < run; first += step) {
    for (size_t i = 0; i < kRuns; ++i) {
      auto words = hn::LoadU(d, reinterpret_cast<const uint64_t*>(bytes + i * run + first));
      if constexpr (sizeof(Word) == 2) {
        const auto mask = hn::Set(d, 0x0000ffff0000ffff);
        words = hn::Add(hn::And(words, mask), hn::And(hn::ShiftRight<16>(words), mask));
      }
      sums =
          hn::Add(sums, hn::Add(hn::And(words, hn::Set(d, 0xffffffff)), hn::ShiftRight<32>(words)));
    }
  }
  uint64_t sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (size_t i = kRuns * run; i < size; i += sizeof(Word)) sum += LoadAt<Word>(bytes + i);
  return sum;
}

}  // namespace

uint64_t ChecksumOfValues(Encoding type, const void* values, size_t count) {
  const auto* bytes = static_cast<const char*>(values);
  const size_t size = EncodedBytes(type, count);
  return EncodedBytes(type, 1) == 2 ? SumOfWords<uint16_t>(bytes, size)
                                    : SumOfWords<uint32_t>(bytes, size);
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {

HWY_EXPORT(ChecksumOfValues);

uint64_t Checksum(Encoding type, const void* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(ChecksumOfValues)(type, values, count);
}

}  // namespace kvtrain::cpu
#endif

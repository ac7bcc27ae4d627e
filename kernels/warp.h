// kvtrain's own kernels are written once, for a warp: 32 lanes that work on one item together. On a
// GPU the lanes are threads (kernels/cuda/launch.cu). On the host they are the loops below, which
// the compiler turns into vectors. Both sum in the same order, and so give the same bits.
//
// Code outside the bodies that are passed here runs alike in every lane, and must write no memory.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/portable.h"

// Lets GCC vectorize a loop whose output may be its input. Unrolling the loop first would lose the
// annotation.
#if defined(__CUDACC__) || defined(__clang__)
#define KVTRAIN_INDEPENDENT_ITERATIONS
#else
#define KVTRAIN_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

namespace kvtrain {

constexpr unsigned kWarpLanes = 32;

struct HostWarp {
  // A value for each lane, which only that lane may use.
  template <typename T>
  using PerLane = T[kWarpLanes];

  template <typename Body>
  static void EachLane(const Body& body) {
    for (unsigned lane = 0; lane < kWarpLanes; ++lane) body(lane);
  }

  // Calls body(i) for every i below `count`, in lane i % 32 and in any order.
  template <typename Body>
  static void ForEach(size_t count, const Body& body) {
    KVTRAIN_INDEPENDENT_ITERATIONS
    for (size_t i = 0; i < count; ++i) body(i);
  }

  template <typename Body>
  static void Once(const Body& body) {
    body();
  }

  // Returns a mask with a bit set for each lane in which holds(lane).
  template <typename Predicate>
  static uint32_t Vote(const Predicate& holds) {
    uint32_t bits = 0;
    for (unsigned lane = 0; lane < kWarpLanes; ++lane) bits |= (holds(lane) ? 1U : 0U) << lane;
    return bits;
  }

  // Combines term(i) for every i below `count`: down each lane, and then by halves, an order that
  // any vector width can follow.
  template <typename Term, typename Combine>
  static float Reduce(size_t count, float start, const Term& term, const Combine& combine) {
    float lanes[kWarpLanes];
    for (float& lane : lanes) lane = start;
    for (size_t first = 0; first < count; first += kWarpLanes) {
      const size_t used = count - first < kWarpLanes ? count - first : kWarpLanes;
      for (size_t i = 0; i < used; ++i) lanes[i] = combine(lanes[i], term(first + i));
    }
    for (unsigned width = kWarpLanes / 2; width > 0; width /= 2) {
      for (unsigned i = 0; i < width; ++i) lanes[i] = combine(lanes[i], lanes[i + width]);
    }
    return lanes[0];
  }

  // These two update values that other items update too. The host runs items one after another, so
  // it needs no atomics.
  static void AtomicAdd(uint64_t* total, uint64_t amount) { *total += amount; }
  static void AtomicMin(uint64_t* minimum, uint64_t value) {
    *minimum = value < *minimum ? value : *minimum;
  }
};

template <typename Warp, typename Term>
KVTRAIN_PORTABLE float SumOf(size_t count, const Term& term) {
  return Warp::Reduce(count, 0, term, [](float a, float b) { return a + b; });
}

// Ignores NaNs.
template <typename Warp, typename Term>
KVTRAIN_PORTABLE float LargestOf(size_t count, const Term& term) {
  return Warp::Reduce(count, -INFINITY, term, [](float a, float b) { return b > a ? b : a; });
}

// An item of an elementwise kernel is a tile of this many values.
constexpr size_t kTileValues = 128;

KVTRAIN_PORTABLE size_t TilesOf(size_t count) { return DivideRoundingUp(count, kTileValues); }

// Calls body(i) for every i below `count` that lies in `tile`.
template <typename Warp, typename Body>
KVTRAIN_PORTABLE void ForEachInTile(size_t tile, size_t count, const Body& body) {
  const size_t first = tile * kTileValues;
  Warp::ForEach(count - first < kTileValues ? count - first : kTileValues,
                [&](size_t i) { body(first + i); });
}

KVTRAIN_PORTABLE unsigned CountBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

}  // namespace kvtrain

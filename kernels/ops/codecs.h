// The codecs as kernels, from a device's memory to the same. One launch takes a table of jobs, so
// that it serves all the keys of a step.
#pragma once

#include "kernels/codec_blocks.h"
#include "kernels/strided_values.h"
#include "kernels/topk_blocks.h"

namespace kvtrain::ops {

// An item is one block of topk, and long enough that finding its job costs little.
constexpr size_t kItemValues = kTopKValues;

// Sets each job's `first_item`, and returns the number of items.
template <typename Jobs>
size_t NumberItems(Jobs& jobs) {
  size_t items = 0;
  for (auto& job : jobs) {
    job.first_item = items;
    items += DivideRoundingUp(job.values.count, kItemValues);
  }
  return items;
}

// The values of one job that make up an item.
struct ItemRange {
  template <typename Job>
  KVTRAIN_PORTABLE ItemRange(const Job* jobs, size_t count, size_t item) {
    while (count > 1) {
      const size_t half = count / 2;
      if (jobs[job + half].first_item <= item) job += half;
      count -= half;
    }
    begin = (item - jobs[job].first_item) * kItemValues;
    end =
        begin + kItemValues < jobs[job].values.count ? begin + kItemValues : jobs[job].values.count;
  }

  size_t job = 0;
  size_t begin;
  size_t end;
};

// Copies one value of an uncompressed encoding, bit for bit.
KVTRAIN_PORTABLE void CopyValue(Encoding type, const void* from, void* to) {
  if (type == Encoding::kFloat32) return StoreAt(to, 0, LoadAt<uint32_t>(from));
  if (type == Encoding::kFloat64) return StoreAt(to, 0, LoadAt<uint64_t>(from));
  StoreAt(to, 0, LoadAt<uint16_t>(from));
}

struct Encode {
  // As Device::Encode or, with no `out`, as Device::Checksum.
  struct Job {
    Codec codec;
    StridedValues values;
    float* residual;
    void* out;
    size_t first_item;
  };

  // Must start as zeros.
  struct Totals {
    EncodeCounts counts;
    // The checksum is the sum of these. Each lane has its own, so that lanes do not contend.
    uint64_t checksums[kWarpLanes];
  };

  size_t Items() const { return items; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    const ItemRange range(jobs, count, item);
    const Job& job = jobs[range.job];
    const Encoding type = job.values.type;
    if (job.out == nullptr) return AddChecksum<Warp>(job.values, range);
    if (job.codec.encoding == Encoding::kTopK) return EncodeTopK<Warp>(job, range);
    if (job.codec.encoding != type) return EncodeBlocks<Warp>(job, range);
    char* out = static_cast<char*>(job.out);
    Warp::ForEach(range.end - range.begin, [&](size_t i) {
      CopyValue(type, job.values.At(range.begin + i), out + EncodedBytes(type, range.begin + i));
    });
  }

  template <typename Warp>
  KVTRAIN_PORTABLE void AddChecksum(const StridedValues& values, const ItemRange& range) const {
    const void* words = values.At(range.begin);
    const size_t bytes = EncodedBytes(values.type, range.end - range.begin);
    Warp::EachLane([&](unsigned lane) {
      uint64_t sum = 0;
      if (EncodedBytes(values.type, 1) == 2) {
        for (size_t i = lane; i < bytes / 2; i += kWarpLanes) sum += LoadAt<uint16_t>(words, i);
      } else {
        for (size_t i = lane; i < bytes / 4; i += kWarpLanes) sum += LoadAt<uint32_t>(words, i);
      }
      Warp::AtomicAdd(&totals[range.job].checksums[lane], sum);
    });
  }

  template <typename Warp>
  KVTRAIN_PORTABLE void EncodeBlocks(const Job& job, const ItemRange& range) const {
    const Codec codec = job.codec;
    const auto* floats =
        job.values.IsContiguousFloats() ? static_cast<const float*>(job.values.At(0)) : nullptr;
    EncodeCounts found;
    for (size_t block = range.begin / kBlockValues; block * kBlockValues < range.end; ++block) {
      plain::BlockValues<Warp> values{plain::ValuesInBlock(block, range.end)};
      if (floats != nullptr) {
        values.ForEach(block, [&](float& value, size_t i) { value = floats[i]; });
      } else {
        values.ForEach(block, [&](float& value, size_t i) { value = job.values.Get(i); });
      }
      found += plain::EncodeValues(codec, block, values, job.residual, job.out);
    }
    AddCounts<Warp>(found, range);
  }

  template <typename Warp>
  KVTRAIN_PORTABLE void EncodeTopK(const Job& job, const ItemRange& range) const {
    const auto read = [&](size_t i) { return job.values.Get(i); };
    AddCounts<Warp>(plain::EncodeTopKBlock<Warp>(range.begin / kTopKValues, range.end, read,
                                                 job.residual, job.out),
                    range);
  }

  template <typename Warp>
  KVTRAIN_PORTABLE void AddCounts(const EncodeCounts& found, const ItemRange& range) const {
    Warp::Once([&] {
      EncodeCounts& total = totals[range.job].counts;
      if (found.marked_blocks != 0) Warp::AtomicAdd(&total.marked_blocks, found.marked_blocks);
      if (found.sent != 0) Warp::AtomicAdd(&total.sent, found.sent);
      if (found.saturated != 0) Warp::AtomicAdd(&total.saturated, found.saturated);
    });
  }

  const Job* jobs;
  size_t count;
  size_t items;
  // One for each job.
  Totals* totals;
};

struct Decode {
  // As Device::Decode, with `values` as the output.
  struct Job {
    Codec codec;
    const void* in;
    StridedValues values;
    float* view;
    DecodeOptions options;
    size_t first_item;
  };

  size_t Items() const { return items; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    const ItemRange range(jobs, count, item);
    const Job& job = jobs[range.job];
    const Encoding type = job.values.type;
    if (job.view != nullptr || job.codec.encoding != type) return DecodeBlocks<Warp>(job, range);
    const char* in = static_cast<const char*>(job.in);
    Warp::ForEach(range.end - range.begin, [&](size_t i) {
      CopyValue(type, in + EncodedBytes(type, range.begin + i), job.values.At(range.begin + i));
    });
  }

  template <typename Warp>
  static KVTRAIN_PORTABLE void DecodeBlocks(const Job& job, const ItemRange& range) {
    const Codec codec = job.codec;
    const DecodeOptions options = job.options;
    const void* in = job.in;
    float* view = job.view;
    auto* floats =
        job.values.IsContiguousFloats() ? static_cast<float*>(job.values.At(0)) : nullptr;
    for (size_t block = range.begin / kBlockValues; block * kBlockValues < range.end; ++block) {
      // All loads come before any store, so that a GPU waits for memory only once.
      plain::BlockValues<Warp> values{plain::ValuesInBlock(block, range.end)};
      if (in != nullptr && codec.encoding == Encoding::kTopK) {
        plain::DecodeTopKValues(in, block, range.end, options, values);
      } else if (in != nullptr) {
        plain::DecodeValues(codec, in, block, options, values);
      }
      if (view != nullptr) {
        values.ForEach(block, [&](float& value, size_t i) {
          const float decoded = value;
          value = view[i];
          if (in != nullptr) plain::StoreDecoded(decoded, options, value);
        });
        values.ForEach(block, [&](float value, size_t i) { view[i] = value; });
      }
      if (floats != nullptr) {
        values.ForEach(block, [&](float value, size_t i) { floats[i] = value; });
      } else {
        values.ForEach(block, [&](float value, size_t i) { job.values.Set(i, value); });
      }
    }
  }

  const Job* jobs;
  size_t count;
  size_t items;
};

}  // namespace kvtrain::ops

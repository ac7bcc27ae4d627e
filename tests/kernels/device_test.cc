#include <dlfcn.h>

#include <thread>
#include <tuple>

#include "kernels/cpu/codecs.h"
#include "kernels/open/open_gpu.h"
#include "tests/kernels/codec_checks.h"
#include "tests/kernels/devices.h"

namespace kvtrain {
namespace {

class Kernels : public OnEveryDevice {};
KVTRAIN_ON_EVERY_DEVICE(Kernels);

TEST_P(Kernels, CodecsGiveTheBytesOfThePlainLoops) { CheckAllCodecs(compute_->device()); }

TEST_P(Kernels, CodecsGiveTheSameBytesAcrossAGpusTransferSlices) {
  CheckCodec(device(), kFloatCodecs[0], RandomFloats((1 << 20) + 300, 1));
  CheckCodec(device(), kFloatCodecs[2], RandomFloats((1 << 21) + 300, 1));
}

// On the CPU, this holds the very kernels that a GPU launches to Highway's.
TEST_P(Kernels, CodecKernelsGiveTheBytesOfTheHost) {
  Floats values = RandomFloats(130 * kBlockValues + 77, 1);
  values[300] = NAN;
  const size_t count = values.size();
  for (const Codec& codec : kFloatCodecs) {
    Floats residual = RandomFloats(count, 2);
    Floats decoded = RandomFloats(count, 3);
    std::vector<uint8_t> bytes(EncodedBytes(codec.encoding, count));
    // Each kernel gets the values as two jobs.
    const size_t cut = 9 * BlockValuesOf(codec.encoding);
    const size_t cut_bytes = EncodedBytes(codec.encoding, cut);
    const auto all = StridedValues::OfFloats(Put(values), count);
    float* const device_residual = Put(residual);
    float* const device_decoded = Put(decoded);
    uint8_t* const encoded = Put(bytes);
    const DecodeOptions options{.add = true, .scale = 0.3};
    std::vector<ops::Encode::Job> encodes = {
        {codec, all.Slice(0, cut), device_residual, encoded},
        {codec, all.Slice(cut, count - cut), device_residual + cut, encoded + cut_bytes}};
    std::vector<ops::Decode::Job> decodes = {
        {codec, encoded, encodes[0].values, device_decoded, options},
        {codec, encoded + cut_bytes, encodes[1].values, device_decoded + cut, options}};
    const size_t items = ops::NumberItems(encodes);
    ASSERT_EQ(ops::NumberItems(decodes), items);
    ops::Encode::Totals* const totals = Put(std::vector<ops::Encode::Totals>(2));
    compute_->Run(ops::Encode{Put(encodes), 2, items, totals});
    compute_->Run(ops::Decode{Put(decodes), 2, items});
    EncodeCounts counts;
    for (const ops::Encode::Totals& each : Get(totals, 2)) counts += each.counts;

    const EncodeCounts expected =
        cpu::Encode(codec, values.data(), count, residual.data(), bytes.data());
    cpu::Decode(codec, bytes.data(), count, options, decoded.data());
    EXPECT_TRUE(Get(encoded, bytes.size()) == bytes);
    EXPECT_TRUE(SameBits(Get(device_residual, count), residual));
    EXPECT_TRUE(SameBits(Get(device_decoded, count), decoded));
    EXPECT_EQ(std::tie(counts.marked_blocks, counts.sent, counts.saturated),
              std::tie(expected.marked_blocks, expected.sent, expected.saturated));
  }
}

TEST_P(Kernels, AGraphSeesNewValuesAndReleasesItsResultsToTheStore) {
  float* x = Poisoned(5);
  float* y = Poisoned(5);
  size_t count = 0;
  const std::unique_ptr<Graph> graph = compute_->Capture([&] {
    compute_->Multiply({x, count, 1}, {x, 1, 1}, y);
    compute_->Run(ops::AddBias{Activation::kRelu, x, 1, count, y});
  });
  for (int i = 1; i <= 8; ++i) {
    count = i % 2 == 0 ? 5 : 3;
    compute_->Run(ops::Fill{static_cast<float>(i), count, x});
    graph->Run(count);
    graph->ReleaseToStore();
    Floats seen(count);
    compute_->store_device().Download(y, count * sizeof(float), seen.data());
    EXPECT_THAT(seen, Each(i * i + i));
  }
}

TEST_P(Kernels, MultiplyInEveryOrientation) {
  constexpr size_t kRows = 5;
  constexpr size_t kInner = 37;
  constexpr size_t kColumns = 19;
  const Floats a = RandomFloats(kRows * kInner, 1);
  const Floats b = RandomFloats(kInner * kColumns, 2);
  const DeviceArray<float> device_a = Uploaded(compute_->device(), a);
  const DeviceArray<float> device_b = Uploaded(compute_->device(), b);
  for (const bool flip_a : {false, true}) {
    for (const bool flip_b : {false, true}) {
      std::vector<double> expected(kRows * kColumns);
      for (size_t i = 0; i < expected.size(); ++i) {
        const size_t row = i / kColumns;
        const size_t column = i % kColumns;
        for (size_t k = 0; k < kInner; ++k) {
          expected[i] += double{a[flip_a ? k * kRows + row : row * kInner + k]} *
                         b[flip_b ? column * kInner + k : k * kColumns + column];
        }
      }
      const DeviceArray<float> out = Uploaded(compute_->device(), Floats(expected.size(), NAN));
      compute_->Multiply(flip_a ? Matrix{device_a.data(), kInner, kRows, true}
                                : Matrix{device_a.data(), kRows, kInner},
                         flip_b ? Matrix{device_b.data(), kColumns, kInner, true}
                                : Matrix{device_b.data(), kInner, kColumns},
                         out.data());
      EXPECT_TRUE(Close(Downloaded(out), expected, 1e-5));
    }
  }
}

class Gpu : public OnEveryDevice {};
KVTRAIN_ON_THE_GPU(Gpu);

TEST_P(Gpu, ValuesOfEveryTypeAndLayoutGiveWhatTheHostsDo) { CheckAllLayouts(device()); }

TEST_P(Gpu, RunningOutOfMemoryGivesTheSizes) {
  const std::unique_ptr<Compute> doomed = Must(OpenCompute("cuda", 1));
  EXPECT_EQ(doomed->device().Allocate(size_t{1} << 42), nullptr);
  EXPECT_THAT(doomed->device().Error(),
              testing::ContainsRegex("4194304 MiB. are wanted, and [0-9]+ MiB of [0-9]+ MiB"));
  // Other users of the GPU go on.
  compute_->Run(ops::Fill{1, 1, Poisoned(1)});
}

TEST_P(Gpu, IsOpenedOnceAndLeavesAThreadsContextAlone) {
  Device* gpu = Must(OpenGpu(0));
  EXPECT_EQ(Must(OpenGpu(0)), gpu);
  EXPECT_NE(gpu->StreamHandle(), 0);
  std::thread([&] {
    EXPECT_THAT(Downloaded(Uploaded(*gpu, Floats{1, 2})), ElementsAre(1, 2));
    const auto get_context = reinterpret_cast<int (*)(void**)>(
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent"));
    void* context = gpu;
    EXPECT_EQ(get_context(&context), 0);
    EXPECT_EQ(context, nullptr);
  }).join();
}

TEST(OpenCompute, GivesAHostsWorkersItsGpusInTurn) {
  EXPECT_EQ(Must(GpuOfWorker(nullptr, 4)), 0);
  EXPECT_EQ(Must(GpuOfWorker("3", 4)), 3);
  EXPECT_EQ(Must(GpuOfWorker("5", 4)), 1);
  // As when Slurm shows each task only its own.
  EXPECT_EQ(Must(GpuOfWorker("3", 1)), 0);
  EXPECT_ERROR(GpuOfWorker("-1", 4), "LOCAL_RANK is '-1'");
}

TEST(OpenCompute, NeverFallsBackToTheCpu) {
  EXPECT_ERROR(OpenCompute("cuda:4096", 1), "cannot use device cuda:4096");
  EXPECT_ERROR(OpenCompute("tpu", 1), "unknown device 'tpu'");
  EXPECT_ERROR(OpenGpu(4096), "cannot use device cuda:4096");
  EXPECT_ERROR(OpenComputeGroup("cuda:0,4096", 1), "cannot use device cuda:0,4096");
  EXPECT_ERROR(OpenComputeGroup("cuda:1,0,1", 1), "names GPU 1 twice");
  EXPECT_ERROR(OpenComputeGroup("cuda:0,", 1), "unknown device 'cuda:0,'");
  EXPECT_ERROR(OpenComputeGroup("cpu", 1, /*force_nccl=*/true), "NCCL needs a GPU");
  EXPECT_EQ(HostDevice().StreamHandle(), 0);
}

}  // namespace
}  // namespace kvtrain

// The GPU library's host-side code, and the store and the models above it, against the stand-in.
#include <future>
#include <numeric>
#include <thread>

#include "kernels/open/open_gpu.h"
#include "tests/cuda/stand_in.h"
#include "tests/kernels/codec_checks.h"
#include "tests/support/job.h"
#include "worker/models/recipes.h"

namespace kvtrain {
namespace {

// Not the GPU that a thread starts with.
constexpr int kGpu = 1;

template <typename Work>
StandInCounts CountsOf(const Work& work) {
  const StandInCounts before = StandInCountsOf(kGpu);
  work();
  const StandInCounts after = StandInCountsOf(kGpu);
  return {after.launches - before.launches, after.copies - before.copies,
          after.waits - before.waits, after.allocations - before.allocations,
          after.frees - before.frees};
}

class OnTheStandIn : public testing::Test {
 protected:
  void TearDown() override { EXPECT_STREQ(StandInTakeFaults(), ""); }

  std::unique_ptr<Compute> compute_ = Must(OpenCompute("cuda:1", 1));
  Device& gpu_ = compute_->store_device();
};

TEST_F(OnTheStandIn, CodecsGiveTheBytesOfThePlainLoops) {
  CheckAllCodecs(gpu_);
  // More than one piece of a staging buffer.
  CheckCodec(gpu_, kFloatCodecs[2], RandomFloats((1 << 21) + 300, 1));
}

TEST_F(OnTheStandIn, ValuesOfEveryTypeAndLayoutGiveWhatTheHostsDo) { CheckAllLayouts(gpu_); }

TEST_F(OnTheStandIn, ManyArraysTakeOneLaunchEachWayAndReuseTheirBuffers) {
  constexpr size_t kArrays = 161;
  constexpr size_t kCount = 3000;
  const Floats expected = RandomFloats(kArrays * kCount, 1);
  const DeviceArray<float> values = Uploaded(gpu_, expected);
  const DeviceArray<float> returned(gpu_, values.size());
  const auto round_trip = [&] {
    std::vector<std::unique_ptr<Readback>> readbacks;
    for (size_t i = 0; i < kArrays; ++i) {
      readbacks.push_back(
          gpu_.Encode({}, StridedValues::OfFloats(values.data() + i * kCount, kCount), nullptr));
    }
    Floats host(kCount);
    for (size_t i = 0; i < kArrays; ++i) {
      readbacks[i]->Finish(host.data());
      gpu_.Decode({}, host.data(), StridedValues::OfFloats(returned.data() + i * kCount, kCount),
                  nullptr, {});
    }
    gpu_.Synchronize();
  };
  round_trip();
  const StandInCounts counts = CountsOf(round_trip);
  EXPECT_EQ(counts.launches, 2);
  EXPECT_EQ(counts.waits, 2);
  EXPECT_LE(counts.copies, 12);
  EXPECT_EQ(counts.allocations, 0);
  EXPECT_TRUE(SameBits(Downloaded(returned), expected));
}

TEST_F(OnTheStandIn, CallsThatShareAResidualOrAViewTakeALaunchEach) {
  const DeviceArray<float> values = Uploaded(gpu_, Floats(300, 1));
  const DeviceArray<float> state(gpu_, 300);
  const auto all = StridedValues::OfFloats(values.data(), 300);
  const auto twice = [&](const auto& call) {
    return CountsOf([&] { call(), call(), gpu_.Flush(); }).launches;
  };
  EXPECT_EQ(twice([&] { gpu_.Encode(kFloatCodecs[3], all, state.data()); }), 2);
  const Floats ones(300, 1);
  EXPECT_EQ(twice([&] { gpu_.Decode({}, ones.data(), all, state.data(), {.add = true}); }), 2);
  EXPECT_THAT(Downloaded(values), Each(2.5));
}

TEST_F(OnTheStandIn, AWaitHoldsUpNoOtherThread) {
  const DeviceArray<float> values(gpu_, 10);
  const auto all = StridedValues::OfFloats(values.data(), 10);
  Floats host(10);
  const std::vector<std::function<void()>> waits = {
      [&] { gpu_.Synchronize(); }, [&] { values.Download(10, host.data()); },
      [&] { gpu_.Encode({}, all, nullptr)->Finish(host.data()); },
      [&] { DeviceArray<float>(gpu_, 1); }};
  for (const auto& wait : waits) {
    values.Upload(host.data(), 10);
    StandInHoldWaits(true);
    std::thread waiter(wait);
    StandInAwaitHeldWait();
    std::future<void> other = std::async(std::launch::async, [&] {
      gpu_.Checksum(all);
      gpu_.Flush();
    });
    EXPECT_EQ(other.wait_for(30s), std::future_status::ready);
    StandInHoldWaits(false);
    waiter.join();
  }
}

TEST_F(OnTheStandIn, ADeviceLeavesAThreadsGpuAloneAndFreesAllItsMemory) {
  const StandInCounts counts = CountsOf([] {
    const std::unique_ptr<Compute> compute = Must(OpenCompute("cuda:1", 1));
    CheckCodec(compute->device(), kFloatCodecs[4], RandomFloats(5000, 1));
  });
  EXPECT_GT(counts.allocations, 0);
  EXPECT_EQ(counts.frees, counts.allocations);
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
}

TEST_F(OnTheStandIn, AGroupOfPushesReturnsWhileTheGpuIsBusyAndKeepsItsOrder) {
  RunJob({}, [&](KVStore& kv) {
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 1}));
    ASSERT_OK(kv.init("w", Floats(5)));
    const DeviceArray<float> gradient = Uploaded(gpu_, Floats(5, 1));
    Floats values(5);
    StandInHoldWaits(true);
    Future pull;
    {
      const CallGroup group = kv.group_calls();
      EXPECT_OK(kv.push("w", ConstTensor(gradient.data(), 5, &gpu_)));
      pull = kv.pull_async("w", values);
    }
    StandInAwaitHeldWait();
    EXPECT_FALSE(pull.done());
    StandInHoldWaits(false);
    ASSERT_OK(pull.wait());
    EXPECT_THAT(values, Each(-1));
  });
}

TEST_F(OnTheStandIn, BlocksThatAreNotFiniteAreCountedAndWarnedOf) {
  std::string warning;
  RunJob({.options = {.on_warning = [&](const std::string& text) { warning = text; }}},
         [&](KVStore& kv) {
           ASSERT_OK(kv.set_gradient_compression({Compression::Type::kTwoBit}));
           ASSERT_OK(kv.init("w", Floats(600)));
           const DeviceArray<float> gradient = Uploaded(gpu_, Floats(600, NAN));
           ASSERT_OK(kv.push("w", ConstTensor(gradient.data(), 600, &gpu_)));
           EXPECT_EQ(kv.stats().nonfinite_blocks, 3);
         });
  EXPECT_THAT(warning, HasSubstr("left out 3 blocks"));
}

TEST_F(OnTheStandIn, AGpuThatFailsEndsTheJobAndSendsNothing) {
  RunJob({.may_fail = true}, [&](KVStore& kv) {
    ASSERT_OK(kv.init("w", Floats(5)));
    const DeviceArray<float> gradient(gpu_, 5);
    StandInFailNextLaunch();
    EXPECT_ERROR(kv.push("w", ConstTensor(gradient.data(), 5, &gpu_)), "launching a kernel");
    EXPECT_EQ(kv.stats().pushes, 0);
  });
}

TEST_F(OnTheStandIn, AnMlpTrainsAsOnTheCpuWithAWaitForEachLayerAndOneForTheLoss) {
  constexpr size_t kExamples = 8;
  Data data{.train = {.width = 16, .shape = {.channels = 16}}, .classes = {"a", "b", "c"}};
  for (size_t i = 0; i < kExamples; ++i) data.train.labels.push_back(static_cast<int>(i % 3));
  for (size_t i = 0; i < kExamples * 16; ++i) data.train.pixels.push_back(i * 37 % 256);
  std::vector<size_t> batch(kExamples);
  std::iota(batch.begin(), batch.end(), 0);

  StandInCounts counts{};
  size_t layers = 0;
  const auto losses_on = [&](const std::string& device) {
    const std::unique_ptr<ComputeGroup> group = Must(OpenComputeGroup(device, 1));
    std::vector<double> losses;
    RunJob({}, [&](KVStore& kv) {
      ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 0.1}));
      const Recipe recipe = Must(ChooseRecipe({"mlp"}, data, kExamples));
      const auto model = Must(MakeModel(recipe, {kv, *group, 3, kExamples, 0}));
      for (uint64_t step = 0; step < 5; ++step) {
        counts = CountsOf([&] {
          losses.push_back(Must(model->Step(data.train, batch, step)));
          EXPECT_OK(model->AwaitParameters());
        });
      }
      layers = Must(model->Export()).size() / 2;
    });
    return losses;
  };
  const std::vector<double> expected = losses_on("cpu");
  EXPECT_LT(expected.back(), expected.front());
  EXPECT_TRUE(Close(losses_on("cuda:1"), expected, 1e-3));
  EXPECT_GT(counts.waits, 0);
  EXPECT_LE(counts.waits, layers + 1);
  // Two graphs, an encode and a decode.
  EXPECT_LE(counts.launches, 4 * layers);
}

}  // namespace
}  // namespace kvtrain

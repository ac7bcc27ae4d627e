// The store's promises for tensors on a device.
#include "kernels/open/open_gpu.h"
#include "tests/kernels/devices.h"
#include "tests/support/distant_compute.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

// `store` is the stream that the store is given, and `other` is another on the same memory.
void CheckPromises(Device& store, Device& other) {
  constexpr size_t kCount = 5000;
  for (const char* name : {"none", "2bit", "2bit-auto", "bf16", "fp16", "topk"}) {
    RunJob({.options = {.chunk_bytes = 4096, .on_warning = [](const std::string& /*text*/) {}}},
           [&](KVStore& kv) {
             ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 0.5}));
             ASSERT_OK(kv.set_gradient_compression(Must(Compression::named(name))));
             Floats expected = RandomFloats(kCount, 1);
             const DeviceArray<float> weights = Uploaded(store, expected);
             const DeviceArray<float> gradient(store, kCount);
             ASSERT_OK(kv.init("host", expected));
             ASSERT_OK(kv.init("device", {weights.data(), kCount, &store}));

             for (uint64_t step = 0; step < 3; ++step) {
               const Floats slopes = RandomFloats(kCount, 2 + step);
               gradient.Upload(slopes.data(), kCount);
               Future arrival =
                   kv.pushpull_async("device", ConstTensor(gradient.data(), kCount, &store),
                                     {weights.data(), kCount, &store});
               other.Upload(Floats(kCount, NAN).data(), kCount * sizeof(float), gradient.data());
               other.Synchronize();
               ASSERT_OK(arrival.wait());
               Floats actual(kCount);
               other.Download(weights.data(), kCount * sizeof(float), actual.data());

               ASSERT_OK(kv.pushpull("host", slopes, expected));
               EXPECT_TRUE(SameBits(actual, expected)) << name;
             }
           });
  }
}

TEST(DeviceStore, AnInputIsFreeAtOnceAndAnOutputCompleteForAnyStream) {
  const std::unique_ptr<ComputeGroup> distant = MakeDistantGroup(1);
  CheckPromises((*distant)[0].store_device(), (*distant)[0].device());
}

class GpuStore : public OnEveryDevice {};
KVTRAIN_ON_THE_GPU(GpuStore);

TEST_P(GpuStore, AnInputIsFreeAtOnceAndAnOutputCompleteForAnyStream) {
  CheckPromises(*Must(OpenGpu(0)), device());
}

}  // namespace
}  // namespace kvtrain

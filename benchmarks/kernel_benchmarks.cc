// The kernels on one chunk, which is in the cache as it is on a server. For sweeps through memory,
// see `kvtrain bench codec`.
#include <benchmark/benchmark.h>

#include <vector>

#include "kernels/cpu/codecs.h"
#include "kernels/cpu/update.h"
#include "kernels/random.h"

namespace kvtrain {
namespace {

constexpr size_t kChunkValues = 1 << 16;

std::vector<float> Gradient() {
  Random random(1);
  std::vector<float> values(kChunkValues);
  for (float& value : values) value = random.Normal(0.2);
  return values;
}

template <typename Kernel>
void Repeat(benchmark::State& state, Kernel kernel) {
  while (state.KeepRunning()) {
    kernel();
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations() * static_cast<int64_t>(kChunkValues));
}

void Encode(benchmark::State& state, Codec codec) {
  const std::vector<float> values = Gradient();
  std::vector<float> residual(kChunkValues);
  std::vector<std::byte> out(EncodedBytes(codec.encoding, kChunkValues));
  Repeat(state,
         [&] { cpu::Encode(codec, values.data(), kChunkValues, residual.data(), out.data()); });
}

void Sum(benchmark::State& state, Codec codec) {
  std::vector<float> sum(kChunkValues);
  std::vector<std::byte> in(EncodedBytes(codec.encoding, kChunkValues));
  cpu::Encode(codec, Gradient().data(), kChunkValues, sum.data(), in.data());
  Repeat(state, [&] { cpu::Decode(codec, in.data(), kChunkValues, {.add = true}, sum.data()); });
}

void Update(benchmark::State& state, const optim::Optimizer& optimizer) {
  const cpu::RowFormat format{kChunkValues};
  const std::vector<float> gradient = Gradient();
  std::vector<float> values(kChunkValues + cpu::StateValues(optimizer, format));
  auto* const row = reinterpret_cast<std::byte*>(values.data());
  uint64_t step = 0;
  Repeat(state, [&] { cpu::Update(optimizer, ++step, format, gradient.data(), {&row, 1}); });
}

BENCHMARK_CAPTURE(Encode, fp32, {Encoding::kFloat32});
BENCHMARK_CAPTURE(Encode, bf16, {Encoding::kBFloat16});
BENCHMARK_CAPTURE(Encode, fp16, {Encoding::kFloat16});
BENCHMARK_CAPTURE(Encode, two_bit, {Encoding::kTwoBit, 0.5, -0.5});
BENCHMARK_CAPTURE(Encode, two_bit_auto, {Encoding::kTwoBitAuto});
BENCHMARK_CAPTURE(Encode, topk, {Encoding::kTopK});
BENCHMARK_CAPTURE(Sum, fp32, {Encoding::kFloat32});
BENCHMARK_CAPTURE(Sum, two_bit_auto, {Encoding::kTwoBitAuto});
BENCHMARK_CAPTURE(Sum, topk, {Encoding::kTopK});
BENCHMARK_CAPTURE(Update, sgd, optim::SGD{.momentum = 0.9});
BENCHMARK_CAPTURE(Update, adam, optim::Adam{});
BENCHMARK_CAPTURE(Update, adagrad, optim::Adagrad{});

}  // namespace
}  // namespace kvtrain

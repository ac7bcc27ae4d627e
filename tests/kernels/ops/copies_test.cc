#include <numeric>

#include "tests/kernels/devices.h"

namespace kvtrain {
namespace {

class Copies : public OnEveryDevice {};
KVTRAIN_ON_EVERY_DEVICE(Copies);

TEST_P(Copies, FillAndEnumerate) {
  for (const size_t count : {0, 1, 129}) {
    float* out = Poisoned(count);
    compute_->Run(ops::Fill{2.5, count, out});
    EXPECT_TRUE(Holds(out, Doubles(count, 2.5), 0));

    Ids expected(count + 1, 77);
    uint64_t* numbers = Put(expected);
    std::iota(expected.begin(), expected.end() - 1, 0);
    compute_->Run(ops::Enumerate{count, numbers});
    EXPECT_EQ(Get(numbers, count + 1), expected);
  }
}

TEST_P(Copies, PixelsGoFromZeroToOne) {
  std::vector<uint8_t> pixels(257);
  std::iota(pixels.begin(), pixels.end(), 0);
  Doubles expected;
  for (const uint8_t pixel : pixels) expected.push_back(pixel / 255.0);
  float* out = Poisoned(pixels.size());
  compute_->Run(ops::ScalePixels{Put(pixels), pixels.size(), out});
  EXPECT_TRUE(Holds(out, expected, 1e-7));
}

TEST_P(Copies, SlicingUndoesConcatenating) {
  const Floats left = RandomFloats(3 * 5, 1);
  const Floats right = RandomFloats(3 * 131, 2);
  Doubles joined;
  for (size_t row = 0; row < 3; ++row) {
    joined.insert(joined.end(), &left[row * 5], &left[row * 5] + 5);
    joined.insert(joined.end(), &right[row * 131], &right[row * 131] + 131);
  }
  float* whole = Poisoned(joined.size());
  compute_->Run(ops::CopyColumns{3, 131, Put(right), 131, whole + 5, 136});
  compute_->Run(ops::CopyColumns{3, 5, Put(left), 5, whole, 136});
  EXPECT_TRUE(Holds(whole, joined, 0));

  float* slice = Poisoned(right.size());
  compute_->Run(ops::CopyColumns{3, 131, whole + 5, 136, slice, 131});
  EXPECT_TRUE(Holds(slice, {right.begin(), right.end()}, 0));
}

TEST_P(Copies, EachMatrixOfABatchIsTransposed) {
  const Floats x = RandomFloats(3 * 35 * 7, 1);
  Doubles expected(x.size());
  for (size_t i = 0; i < x.size(); ++i) expected[i / 245 * 245 + i % 7 * 35 + i % 245 / 7] = x[i];
  float* out = Poisoned(x.size());
  compute_->Run(ops::Transpose{Put(x), 3, 35, 7, out});
  EXPECT_TRUE(Holds(out, expected, 0));
}

}  // namespace
}  // namespace kvtrain

#include "kernels/half.h"

#include "tests/support/checks.h"

namespace kvtrain {
namespace {

// Between each two neighbouring values, up to `infinity`, floats go to the nearer or the even one.
template <typename Half, typename Narrow>
void CheckRounding(uint16_t infinity, Narrow narrow) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = ToFloat(Half{bits});
    const float high = ToFloat(Half{static_cast<uint16_t>(bits + 1)});
    const float middle = low + (high - low) / 2;
    ASSERT_LT(low, high);
    ASSERT_EQ(narrow(low).bits, bits);
    ASSERT_EQ(narrow(-low).bits, bits | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(middle, low)).bits, bits);
    ASSERT_EQ(narrow(std::nextafter(middle, high)).bits, bits + 1);
    ASSERT_EQ(narrow(middle).bits, bits + bits % 2);
  }
  EXPECT_EQ(narrow(INFINITY).bits, infinity);
  EXPECT_EQ(ToFloat(Half{infinity}), INFINITY);
  EXPECT_TRUE(std::isnan(ToFloat(narrow(FloatOf(0x7f800001)))));
}

TEST(Half, Float16RoundsToNearestEven) {
  CheckRounding<Float16>(0x7c00, ToFloat16);
  EXPECT_EQ(ToFloat(Float16{0x3c00}), 1);
  EXPECT_EQ(ToFloat(Float16{1}), 0x1p-24F);
  EXPECT_EQ(ToFloat(ToFloat16(65519)), 65504);
  EXPECT_EQ(ToFloat(ToFloat16(65520)), INFINITY);
}

TEST(Half, BFloat16RoundsToNearestEven) {
  CheckRounding<BFloat16>(0x7f80, ToBFloat16);
  EXPECT_EQ(ToFloat(BFloat16{0x3f80}), 1);
}

}  // namespace
}  // namespace kvtrain

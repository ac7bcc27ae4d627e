// Holds a device's codecs to the plain loops, bit for bit.
#pragma once

#include <array>
#include <limits>

#include "kernels/cpu/codecs.h"
#include "kernels/device.h"
#include "tests/kernels/devices.h"
#include "tests/kernels/plain_codecs.h"

namespace kvtrain {

constexpr Codec kAutoCodec{Encoding::kTwoBitAuto};
constexpr Codec kAutoForAdam{.encoding = Encoding::kTwoBitAuto, .for_adaptive_optimizer = true};
constexpr Codec kTopKCodec{Encoding::kTopK};
constexpr std::array<Codec, 7> kFloatCodecs = {{{Encoding::kFloat32},
                                                {Encoding::kFloat16},
                                                {Encoding::kBFloat16},
                                                {Encoding::kTwoBit, 0.75, -0.5},
                                                kAutoCodec,
                                                kAutoForAdam,
                                                kTopKCodec}};

// What the receiver decodes.
inline Floats Received(const Codec& codec, const Floats& values, Floats& residual) {
  std::vector<std::byte> bytes(EncodedBytes(codec.encoding, values.size()));
  cpu::Encode(codec, values.data(), values.size(), residual.data(), bytes.data());
  Floats decoded(values.size(), NAN);
  cpu::Decode(codec, bytes.data(), values.size(), {}, decoded.data());
  return decoded;
}

// Every short length, and those around a block and around the kernels' groups of blocks.
inline std::vector<size_t> AwkwardLengths() {
  std::vector<size_t> lengths = {255,  256,  257,  1023,           1024, 1025,
                                 2047, 2048, 2049, 3 * 1024 + 300, 5000};
  for (size_t length = 0; length <= 70; ++length) lengths.push_back(length);
  return lengths;
}

inline void CheckCodec(Device& device, const Codec& codec, const Floats& values, Floats residual) {
  const size_t count = values.size();
  SCOPED_TRACE(testing::Message() << "encoding " << static_cast<int>(codec.encoding) << ", "
                                  << count);
  const DeviceArray<float> device_residual = Uploaded(device, residual);
  // The bytes start at an odd address, between two that must stay as they are.
  std::vector<uint8_t> expected(EncodedBytes(codec.encoding, count) + 2, 0xa5);
  std::vector<uint8_t> actual = expected;

  const EncodeCounts expected_counts =
      PlainEncode(codec, values.data(), count, residual.data(), &expected[1]);
  const DeviceArray<float> device_values = Uploaded(device, values);
  const auto input = StridedValues::OfFloats(device_values.data(), count);
  const EncodeCounts counts =
      device.Encode(codec, input, device_residual.data())->Finish(&actual[1]);
  ASSERT_EQ(actual, expected);
  ASSERT_TRUE(SameBits(Downloaded(device_residual), residual));
  ASSERT_EQ(counts.marked_blocks, expected_counts.marked_blocks);
  ASSERT_EQ(counts.sent, expected_counts.sent);
  ASSERT_EQ(counts.saturated, expected_counts.saturated);

  for (const DecodeOptions options :
       {DecodeOptions{}, DecodeOptions{.add = true, .scale = 1.0 / 3, .marked_as_zero = true}}) {
    Floats decoded = RandomFloats(count + 1, 7);
    const DeviceArray<float> device_decoded = Uploaded(device, decoded);
    PlainDecode(codec, &expected[1], count, options, decoded.data());
    device.Decode(codec, &actual[1], input, device_decoded.data(), options);
    ASSERT_TRUE(SameBits(Downloaded(device_decoded), decoded));
    decoded.pop_back();
    ASSERT_TRUE(SameBits(Downloaded(device_values), decoded));
  }
}

inline void CheckCodec(Device& device, const Codec& codec, const Floats& values) {
  CheckCodec(device, codec, values, RandomFloats(values.size(), values.size() + 1, 0.3));
}

inline void CheckAllCodecs(Device& device) {
  using Limits = std::numeric_limits<float>;
  for (const Codec& codec : kFloatCodecs) {
    for (const size_t count : AwkwardLengths())
      CheckCodec(device, codec, RandomFloats(count, count));
    for (const double deviation : {0.0, 1e-40, 1e-22, 1e-6, 6e4, 1e20, 1e37}) {
      CheckCodec(device, codec, RandomFloats(1500, 3, deviation));
      CheckCodec(device, codec, RandomFloats(1500, 3, deviation), Floats(1500));
    }
    // The first and the short last block have a zero, and the second has nothing else.
    Floats sparse = RandomFloats(2400, 5);
    sparse[77] = sparse[2399] = 0;
    std::fill_n(&sparse[kBlockValues], kBlockValues, 0);
    CheckCodec(device, codec, sparse, Floats(sparse.size()));
    Floats flawed = RandomFloats(2400, 4);
    flawed[3] = Limits::quiet_NaN();
    flawed[700] = Limits::infinity();
    flawed[2399] = -Limits::infinity();
    CheckCodec(device, codec, flawed);
  }
  EXPECT_EQ(device.Error(), "");
}

// What encoding, decoding and a checksum give for an array of this type and these strides.
inline std::vector<uint8_t> RoundTrip(Device& device, const Codec& codec, Encoding type,
                                      const Strides& strides, size_t count) {
  const Floats floats = RandomFloats(4 * count, 1);
  std::vector<uint8_t> memory(EncodedBytes(type, 2 * count));
  // Pairs of floats make as good doubles as any.
  cpu::Encode({type}, floats.data(), 2 * count, nullptr, memory.data());
  const DeviceArray<uint8_t> array = Uploaded(device, memory);
  const DeviceArray<float> residual(device, count);
  const StridedValues values{array.data(), count, type, strides};

  std::vector<uint8_t> seen(EncodedBytes(codec.encoding, count) + sizeof(uint64_t));
  device.Encode(codec, values, residual.data())->Finish(&seen[sizeof(uint64_t)]);
  device.Checksum({array.data(), 2 * count - 1, type})->Finish(seen.data());
  const DeviceArray<uint8_t> out(device, memory.size());
  device.Decode(codec, &seen[sizeof(uint64_t)], {out.data(), count, type, strides}, nullptr, {});
  for (const uint8_t byte : Downloaded(out)) seen.push_back(byte);
  return seen;
}

inline void CheckAllLayouts(Device& device) {
  constexpr size_t kCount = 50 * 7 * 9;
  const Strides gaps{1, {kCount}, {2}};
  const Strides channels_last{3, {50, 7, 9}, {63, 1, 7}};
  for (const Strides& strides : {Strides(), gaps, channels_last}) {
    const auto check = [&](const Codec& codec, Encoding type) {
      EXPECT_TRUE(RoundTrip(device, codec, type, strides, kCount) ==
                  RoundTrip(HostDevice(), codec, type, strides, kCount))
          << "encoding " << static_cast<int>(codec.encoding) << " of " << static_cast<int>(type)
          << " in " << strides.dimensions << " dimensions";
    };
    check({Encoding::kFloat64}, Encoding::kFloat64);
    for (const Encoding type : {Encoding::kFloat32, Encoding::kFloat16, Encoding::kBFloat16}) {
      for (const Codec& codec : kFloatCodecs) check(codec, type);
    }
  }
}

}  // namespace kvtrain

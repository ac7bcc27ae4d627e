#include "tests/support/generated_clicks.h"

#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "kernels/random.h"

namespace kvtrain {
namespace {

constexpr size_t kCounts = 13;
constexpr size_t kCategories = 26;
constexpr std::array<double, 6> kVocabularies = {20, 50, 8, 8, 1e4, 1e7};

// From 1 up, with chances that fall as 1 / rank.
uint64_t Zipf(Random& random, double vocabulary) {
  return static_cast<uint64_t>(std::pow(vocabulary + 1, random.Unit()));
}

// The same for every seed, so that one file can validate another.
double EffectOf(uint64_t column, uint64_t rank) { return Random(column).Fork(rank).Normal(1); }

}  // namespace

void AppendGeneratedClick(uint64_t seed, uint64_t index, std::string& text) {
  Random random = Random(seed).Fork(index);
  std::array<uint64_t, kCounts> counts{};
  std::array<uint64_t, kCategories> ranks{};
  for (uint64_t& count : counts) count = Zipf(random, 5000) - 1;
  for (size_t i = 0; i < kCategories; ++i)
    ranks[i] = Zipf(random, kVocabularies[i % kVocabularies.size()]);

  const double together = (ranks[2] + ranks[3]) % 2 == 0 ? 1.5 : -1.5;
  const double logit =
      -2 + 0.2 * std::log1p(counts[0]) + EffectOf(0, ranks[0]) + EffectOf(1, ranks[1]) + together;
  text += random.Unit() * (1 + std::exp(-logit)) < 1 ? '1' : '0';
  for (size_t i = 0; i < kCounts; ++i) {
    text += '\t';
    if (i == 0 || random.Below(5) > 0) absl::StrAppend(&text, counts[i]);
  }
  for (size_t i = 0; i < kCategories; ++i) {
    text += '\t';
    const uint64_t id = Scramble(ranks[i] * kCategories + i) >> 32;
    if (i < 4 || random.Below(10) > 0) absl::StrAppend(&text, absl::Hex(id, absl::kZeroPad8));
  }
  text += '\n';
}

std::string GeneratedClicks(uint64_t seed, uint64_t count) {
  std::string text;
  for (uint64_t index = 0; index < count; ++index) AppendGeneratedClick(seed, index, text);
  return text;
}

}  // namespace kvtrain

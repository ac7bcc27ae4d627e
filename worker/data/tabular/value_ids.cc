#include "worker/data/tabular/value_ids.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "kernels/random.h"
#include "worker/data/rules.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/lists.h"
#include "worker/data/text/numbers.h"
#include "worker/data/text/unicode.h"

namespace kvtrain {
namespace {

uint64_t HashText(absl::string_view text, uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

uint64_t HashKey(uint64_t key, uint64_t seed) { return Scramble(seed ^ Scramble(key + 1)); }

// A number's sign, exponent and first two mantissa bits, shifted so that the low byte is free.
uint64_t LeadingBits(double value) { return std::bit_cast<uint64_t>(value) >> 50 << 8; }

// pandas writes the code 123 as 123.0, in a column that has a missing value.
absl::string_view WithoutZeroFraction(absl::string_view cell) {
  absl::string_view whole = cell;
  return absl::ConsumeSuffix(&whole, ".0") && ParseNumber(whole) ? whole : cell;
}

// Removes the next word from `text`. Empty at the end.
absl::string_view TakeProseWord(absl::string_view& text, int rules) {
  for (size_t end = 0;;) {
    if (end == text.size()) return std::exchange(text, {});
    bool in_word = absl::ascii_isalnum(text[end]);
    size_t bytes = 1;
    if (!absl::ascii_isascii(text[end])) {
      const Character next = FirstCharacter(text.substr(end));
      in_word = rules == kLiteralRules || next.kind == Character::Kind::kOther ||
                next.kind == Character::Kind::kCurrency;
      bytes = next.bytes;
    }
    if (in_word) {
      end += bytes;
      continue;
    }
    const absl::string_view word = text.substr(0, end);
    text.remove_prefix(end + bytes);
    if (end > 0) return word;
  }
}

// However many words or items a cell has, their features together have a bounded L2 norm.
void LimitNorm(std::span<Feature> features) {
  constexpr double kMaxNorm = 4;
  for (Feature& feature : features)
    feature.value = static_cast<float>(std::min(1.0, kMaxNorm / std::sqrt(features.size())));
}

}  // namespace

std::vector<uint64_t> SeedsOf(std::span<const std::string> names, int rules) {
  absl::flat_hash_map<std::string, size_t> uses;
  for (const std::string& name : names) ++uses[Folded(name)];
  std::vector<uint64_t> seeds;
  for (const std::string& name : names) {
    const std::string folded = Folded(name);
    seeds.push_back(HashText(rules == kLiteralRules || uses[folded] > 1 ? name : folded, 0));
  }
  return seeds;
}

uint64_t TextId(absl::string_view cell, uint64_t seed, int rules) {
  std::string buffer;
  return HashText(WithoutZeroFraction(rules == kLiteralRules ? cell : Folded(cell, buffer)), seed);
}

uint64_t SpellingId(absl::string_view cell, uint64_t seed) {
  std::string buffer;
  return HashText(IsMissing(cell) ? Folded(cell, buffer) : WithoutZeroFraction(cell), ~seed);
}

// Adding 0 makes -0 into 0.
uint64_t NumberId(double value, uint64_t seed) {
  return HashKey(std::bit_cast<uint64_t>(value + 0.0), seed);
}

// Ranges end at each quarter of a standard deviation, and at each quarter between powers of two.
// So both a narrow band of large values and a long tail of counts are told apart.
uint64_t RangeId(double value, double standard, uint64_t seed) {
  return HashKey(LeadingBits(value + 0.0) | static_cast<uint64_t>(4 * (standard + kMaxDeviations)),
                 seed);
}

uint64_t OutlierId(double value, uint64_t seed) {
  return HashKey(LeadingBits(value + 0.0) | 0xff, seed);
}

void AddWords(absl::string_view text, uint64_t seed, int rules, uint32_t field,
              std::vector<Feature>& features) {
  std::string buffer;
  if (rules == kLiteralRules) {
    text = buffer = absl::AsciiStrToLower(text);
  } else {
    text = Folded(text, buffer);
  }
  const size_t first = features.size();
  uint64_t previous = 0;
  for (absl::string_view word = TakeProseWord(text, rules); !word.empty();
       word = TakeProseWord(text, rules)) {
    const uint64_t id = HashText(word, seed);
    features.push_back({id, 1, field});
    if (previous != 0) features.push_back({HashText(word, previous), 1, field});
    previous = id;
  }
  LimitNorm(std::span(features).subspan(first));
}

void AddList(absl::string_view cell, uint64_t seed, uint32_t field,
             std::vector<Feature>& features) {
  const size_t whole = features.size();
  features.push_back({seed, 1, field});
  uint64_t sum = 0;
  ForEachListItem(cell, [&](absl::string_view item) {
    features.push_back({TextId(item, seed, kReadingRules), 1, field});
    sum += features.back().id;
  });
  if (features.size() > whole + 1) features[whole].id = HashKey(sum, seed);
  LimitNorm(std::span(features).subspan(whole + 1));
}

}  // namespace kvtrain

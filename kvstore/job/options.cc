#include "kvstore/options.h"

#include <array>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<Compression> Compression::named(std::string_view name, float threshold) {
  constexpr std::array<std::pair<std::string_view, Type>, 5> kNames = {{
      {"none", Type::kNone},
      {"2bit", Type::kTwoBit},
      {"2bit-auto", Type::kTwoBitAuto},
      {"bf16", Type::kBFloat16},
      {"fp16", Type::kFloat16},
  }};
  for (const auto& [known, type] : kNames) {
    if (name == known) return Compression{type, threshold, -threshold};
  }
  return Invalid("unknown compression ", Quoted(name), "; use none, 2bit, 2bit-auto, bf16 or fp16");
}

}  // namespace kvtrain

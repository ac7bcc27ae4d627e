#include "kvstore/client/threshold_watch.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace kvtrain {

std::optional<std::string> ThresholdWatch::Observe(const KeyLayout& layout, const Codec& codec,
                                                   const EncodeCounts& counts) {
  if (counts.marked_blocks > 0 && !std::exchange(warned_of_nonfinite_, true)) {
    return absl::StrCat(layout.Label(), ": left out ", counts.marked_blocks,
                        " blocks of a gradient that held a NaN or an infinity");
  }
  if (codec.encoding != Encoding::kTwoBit || warned_of_threshold_ || layout.values() == 0) {
    return std::nullopt;
  }
  sent_ += counts.sent;
  saturated_ += counts.saturated;
  if (++pushes_ < kPushesJudged) return std::nullopt;

  pushes_ = 0;
  const uint64_t sent = std::exchange(sent_, 0);
  const uint64_t saturated = std::exchange(saturated_, 0);
  warned_of_threshold_ = sent == 0 || saturated > sent / 2;
  if (!warned_of_threshold_) return std::nullopt;
  return absl::StrCat(layout.Label(), ": the 2bit threshold ", codec.positive,
                      sent == 0 ? " sends nothing; lower it" : " saturates; raise it",
                      ", or use 2bit-auto");
}

}  // namespace kvtrain

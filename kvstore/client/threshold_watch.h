#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/codec.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// Notices when a 2-bit codec is failing a key, and says so once for each kind of trouble.
class ThresholdWatch {
 public:
  // A threshold is judged on this many pushes at a time, since residuals take a while to fill.
  static constexpr int kPushesJudged = 50;

  // Takes the counts of one push, and returns a warning if one is due.
  std::optional<std::string> Observe(const KeyLayout& layout, const Codec& codec,
                                     const EncodeCounts& counts);

 private:
  int pushes_ = 0;
  uint64_t sent_ = 0;
  uint64_t saturated_ = 0;
  bool warned_of_threshold_ = false;
  bool warned_of_nonfinite_ = false;
};

}  // namespace kvtrain

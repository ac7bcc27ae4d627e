#pragma once

#include <mutex>

#include "kernels/codec.h"
#include "kvstore/options.h"

namespace kvtrain {

// The compression that another worker has chosen for a key, as the servers' replies report it.
// Thread-safe.
class JobCompression {
 public:
  void Set(const Codec& codec) {
    const std::lock_guard lock(mutex_);
    compression_ = {TypeOf(codec.encoding), codec.positive, codec.negative};
  }

  Compression Get() {
    const std::lock_guard lock(mutex_);
    return compression_;
  }

 private:
  static Compression::Type TypeOf(Encoding encoding) {
    switch (encoding) {
      case Encoding::kTwoBit:
        return Compression::Type::kTwoBit;
      case Encoding::kTwoBitAuto:
      case Encoding::kTernaryRow:
        return Compression::Type::kTwoBitAuto;
      case Encoding::kBFloat16:
        return Compression::Type::kBFloat16;
      case Encoding::kFloat16:
        return Compression::Type::kFloat16;
      case Encoding::kTopK:
        return Compression::Type::kTopK;
      default:
        return Compression::Type::kNone;
    }
  }

  std::mutex mutex_;
  Compression compression_;
};

}  // namespace kvtrain

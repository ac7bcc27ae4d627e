#pragma once

#include <cstddef>
#include <span>

namespace kvtrain {

// Receives bytes in pieces: a file, a buffer or a hash.
class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual void Append(std::span<const std::byte> bytes) = 0;
  // Whether it discards all further bytes, so that a long producer may as well stop.
  virtual bool failed() const { return false; }

  template <typename T>
  void AppendValue(const T& value) {
    Append(std::as_bytes(std::span(&value, 1)));
  }
};

}  // namespace kvtrain

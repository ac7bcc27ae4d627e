#pragma once

#include <iconv.h>

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace kvtrain {

// Turns text of the encoding that --encoding names into UTF-8, through iconv.
class Decoder {
 public:
  static absl::StatusOr<Decoder> Open(const std::string& encoding);

  // Converts text from the front of `bytes` to the end of `out`. Unless `at_end` it stops after a
  // line if it can, because stateful encodings return to their initial state there. Invalid bytes
  // are an error only once the text before them has been delivered.
  absl::Status Decode(std::string& bytes, bool at_end, std::string& out);

 private:
  Decoder(std::string encoding, iconv_t converter)
      : encoding_(std::move(encoding)), converter_(converter, iconv_close) {}

  std::string encoding_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_;
};

}  // namespace kvtrain

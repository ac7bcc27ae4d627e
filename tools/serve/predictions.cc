#include "tools/serve/predictions.h"

#include <cmath>

#include "kvstore/base/status.h"
#include "tools/serve/json_request.h"

namespace kvtrain::serve {

absl::Status AppendImages(std::span<const Cell> pixels, Dataset& data) {
  for (size_t i = 0; i < pixels.size(); ++i) {
    const double value = NumberIn(pixels[i]).value_or(-1);
    if (!(value >= 0 && value <= 255) || value != std::floor(value))
      return Invalid("value ", i, " is not a whole number from 0 to 255");
    data.pixels.push_back(static_cast<uint8_t>(value));
  }
  data.labels.resize(data.pixels.size() / data.width);
  return absl::OkStatus();
}

}  // namespace kvtrain::serve

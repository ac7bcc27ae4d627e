// Fits a line to points that are spread over the workers.
//
//   kvtrain launch -n 2 -s 2 -- build/release/examples/least_squares
#include <array>
#include <cstdio>

#include "kvstore/kvstore.h"

namespace {

constexpr int kPoints = 100;

absl::Status Fit(kvtrain::KVStore& kv) {
  std::array<float, 2> line = {0, 0};
  absl::Status status = kv.set_optimizer(kvtrain::optim::SGD{.lr = 0.3, .momentum = 0.9});
  status.Update(kv.broadcast("line", line, line));

  for (int step = 0; step < 300 && status.ok(); ++step) {
    std::array<float, 2> gradient = {0, 0};
    for (int i = kv.rank(); i < kPoints; i += kv.num_workers()) {
      const float x = static_cast<float>(i) / kPoints;
      const float error = line[0] * x + line[1] - (3 * x - 1);
      gradient[0] += error * x / kPoints;
      gradient[1] += error / kPoints;
    }
    // The servers sum the workers' gradients, take a step, and send back the new line.
    status = kv.pushpull("line", gradient, line);
  }
  if (status.ok() && kv.rank() == 0) std::printf("slope %.2f, intercept %.2f\n", line[0], line[1]);
  return status;
}

}  // namespace

int main() {
  const auto kv = kvtrain::create("dist_sync");
  const absl::Status status = kv.ok() ? Fit(**kv) : kv.status();
  if (status.ok()) return 0;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  if (kv.ok()) (*kv)->abort(status);
  return 1;
}

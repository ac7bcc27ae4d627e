// A worker with no barriers, which takes its position from `resume` as the manual's example does.
//
//   resuming_worker FOLDER
//
// After closing its store, it writes the final sum to FOLDER/sum-RANK.
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/kvstore.h"

namespace kvtrain {
namespace {

constexpr int kSteps = 30;
constexpr int kStepsPerSave = 10;

// Gives a test time to strike between any two calls.
void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

absl::Status SumWithSaves(KVStore& kv, const std::string& folder) {
  const std::vector<float> share(100'000, static_cast<float>(kv.rank() + 1));
  std::vector<float> sums(share.size());
  KVTRAIN_TRY(kv.set_optimizer(optim::SGD{.lr = 1, .rescale_grad = -1}));
  Linger();
  KVTRAIN_TRY(kv.init("sums", sums));
  Linger();
  KVTRAIN_ASSIGN(const std::optional<std::string> extra, kv.resume(folder + "/checkpoints"));
  for (int step = std::stoi(extra.value_or("0")) + 1; step <= kSteps; ++step) {
    Linger();
    KVTRAIN_TRY(kv.pushpull("sums", share, sums));
    if (step % kStepsPerSave != 0) continue;
    KVTRAIN_TRY(kv.save(folder + "/checkpoints", {.extra = std::to_string(step)}));
  }
  KVTRAIN_TRY(kv.pull("sums", sums));
  KVTRAIN_TRY(kv.close());
  Linger();
  std::ofstream(absl::StrCat(folder, "/sum-", kv.rank())) << sums.front() << " " << sums.back();
  return absl::OkStatus();
}

}  // namespace
}  // namespace kvtrain

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const auto kv = kvtrain::create();
  const absl::Status status = kv.ok() ? kvtrain::SumWithSaves(**kv, argv[1]) : kv.status();
  if (status.ok()) return 0;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  if (kv.ok()) (*kv)->abort(status);
  return 1;
}

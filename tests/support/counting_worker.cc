// A worker that counts rounds on the servers, and fails unless every sum is exact.
//
//   counting_worker ROUNDS [GATE]
//
// With GATE it goes on until that file exists too. With COUNT_ANY_WORKERS set, a round may lack
// workers. With COUNT_HANDLES_SIGTERM set, that signal ends the count in good order. With
// COUNT_FORGETS_TO_CLOSE set, it exits with 0 right after one more push.
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/kvstore.h"

namespace kvtrain {
namespace {

// Enough chunks for every server to have some.
constexpr size_t kChunkBytes = 1024;
constexpr size_t kValues = 32 * kChunkBytes / sizeof(float);

std::atomic<bool> terminated = false;

absl::Status Count(KVStore& kv, int rounds, const std::string& gate) {
  const bool any_workers = std::getenv("COUNT_ANY_WORKERS") != nullptr;
  const int all_ranks = kv.num_workers() * (kv.num_workers() + 1) / 2;
  const std::vector<float> share(kValues, static_cast<float>(kv.rank() + 1));
  std::vector<float> sums(kValues);
  // The number of rounds, and whether anyone has voted to stop.
  std::array<float, 2> tally{};
  KVTRAIN_TRY(kv.set_optimizer(optim::SGD{.lr = 1, .rescale_grad = -1}));
  KVTRAIN_TRY(kv.init("sums", sums));
  KVTRAIN_TRY(kv.init("tally", tally));
  while (tally[1] == 0) {
    KVTRAIN_TRY(kv.barrier());
    const float before = tally[0];
    const bool enough =
        before + 1 >= static_cast<float>(rounds) && (gate.empty() || std::filesystem::exists(gate));
    const std::array<float, 2> vote = {1, enough || terminated ? 1.0F : 0.0F};
    KVTRAIN_TRY(kv.pushpull("sums", share, sums));
    KVTRAIN_TRY(kv.pushpull("tally", vote, tally, {.weight = 1}));
    if (tally[0] != before + 1 && !(before == 0 && kv.restarted())) {
      return absl::DataLossError(absl::StrCat("round ", tally[0], " follows round ", before));
    }
    for (const float sum : sums) {
      if (any_workers ? sum >= tally[0] : sum == tally[0] * static_cast<float>(all_ranks)) continue;
      return absl::DataLossError(absl::StrCat("a sum is ", sum, " after round ", tally[0]));
    }
    if (!gate.empty()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  std::printf("%s %.0f rounds\n", terminated ? "stopped after" : "counted", tally[0]);
  if (std::getenv("COUNT_FORGETS_TO_CLOSE") == nullptr) return kv.close();
  KVTRAIN_TRY(kv.push("sums", share));
  std::_Exit(0);
}

}  // namespace
}  // namespace kvtrain

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  if (std::getenv("COUNT_HANDLES_SIGTERM") != nullptr) {
    std::signal(SIGTERM, [](int /*signal*/) { kvtrain::terminated = true; });
  }
  const auto kv = kvtrain::create("dist_sync", {.chunk_bytes = kvtrain::kChunkBytes});
  const absl::Status status =
      kv.ok() ? kvtrain::Count(**kv, std::atoi(argv[1]), argc > 2 ? argv[2] : "") : kv.status();
  if (status.ok()) return 0;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  if (kv.ok()) (*kv)->abort(status);
  return 1;
}

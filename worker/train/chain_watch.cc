#include "worker/train/chain_watch.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/manifest.h"
#include "kvstore/transport/signal_free_thread.h"
#include "worker/data/follow/file_status.h"

namespace kvtrain {
namespace {

constexpr Duration kLocalChainLooks = std::chrono::milliseconds(200);
constexpr Duration kRemoteChainLooks = std::chrono::seconds(2);
// Looks at a long chain take at most this share of a core.
constexpr int kTimePerChainLook = 50;

}  // namespace

ChainWatch::ChainWatch(std::filesystem::path folder) : folder_(std::move(folder)) {
  thread_ = SignalFreeThread([this] { Run(); });
}

ChainWatch::~ChainWatch() {
  stop_.set_value();
  thread_.join();
}

absl::Status ChainWatch::damage() const {
  const std::lock_guard lock(mutex_);
  return damage_;
}

// Returns false if the watch is to stop.
bool ChainWatch::Sleep(Duration duration) const {
  return stopped_.wait_for(duration) == std::future_status::timeout;
}

void ChainWatch::Run() {
  const Duration interval = blob::IsRemote(folder_) ? kRemoteChainLooks : kLocalChainLooks;
  for (Duration looked{}; Sleep(std::max(interval, kTimePerChainLook * looked));) {
    const Time start = Clock::now();
    const std::vector<std::filesystem::path> all = ListCheckpoints(folder_);
    if (all.empty()) continue;
    const absl::Status status = CheckChain(all.front().filename());
    looked = std::min<Duration>(Clock::now() - start - std::exchange(verifying_, {}), interval);
    // Pruning goes from new to old, so it removes a checkpoint before any that it builds on.
    if (absl::IsDataLoss(status) && std::ranges::count(ListCheckpoints(folder_), all.front()) > 0) {
      const std::lock_guard lock(mutex_);
      damage_ = status;
      return;
    }
  }
}

absl::Status ChainWatch::CheckChain(const std::string& newest) {
  std::map<std::string, VerifiedLink> chain;
  for (std::string name = newest; !name.empty() && !chain.contains(name); name = chain[name].base) {
    KVTRAIN_ASSIGN(chain[name], CheckLink(name));
  }
  verified_ = std::move(chain);
  return absl::OkStatus();
}

absl::StatusOr<ChainWatch::VerifiedLink> ChainWatch::CheckLink(const std::string& name) {
  const std::filesystem::path path = folder_ / name;
  const absl::StatusOr<std::vector<FileStatus>> files = ListFileStatuses(path);
  if (absl::IsNotFound(files.status())) return checkpoint::ReadError(path, files.status());
  KVTRAIN_TRY(files.status());
  uint64_t stamp = 0;
  for (const FileStatus& file : *files) stamp += file.Stamp();
  if (const auto known = verified_.find(name);
      known != verified_.end() && known->second.stamp == stamp)
    return known->second;

  const Time start = Clock::now();
  KVTRAIN_ASSIGN(const auto manifest,
                 checkpoint::Manifest::Read(path, checkpoint::Manifest::Keys::kSkip));
  for (const checkpoint::PartFile& part : manifest.Files()) {
    if (!Sleep(Duration())) return absl::CancelledError("the watch has stopped");
    KVTRAIN_TRY(checkpoint::VerifyPart(path, part));
  }
  verifying_ += Clock::now() - start;
  return VerifiedLink{stamp, manifest.base.name};
}

}  // namespace kvtrain

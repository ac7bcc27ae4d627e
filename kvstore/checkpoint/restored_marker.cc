#include "kvstore/checkpoint/restored_marker.h"

#include <algorithm>
#include <thread>

#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "kvstore/client/session.h"

namespace kvtrain::checkpoint {
namespace {

constexpr const char* kRestoredTag = "kvtrain/restored";

}  // namespace

absl::Status SetRestoredMarker(KVStore& kv, Session& session) {
  session.restored = true;
  return kv.all_gather(kRestoredTag, "").status();
}

absl::Status AwaitRestoredMarker(KVStore& kv, Session& session, const std::string& folder) {
  const Options& options = session.catalog.options();
  const Time start = Clock::now();
  while (Clock::now() - std::max(start, session.member->job_progress().any) < *options.timeout) {
    KVTRAIN_ASSIGN(const KVStore::Gathered marks, kv.last_gather(kRestoredTag));
    if (std::ranges::any_of(marks, [](const auto& mark) { return mark.has_value(); })) {
      return absl::OkStatus();
    }
    if (options.check_interrupt) KVTRAIN_TRY(options.check_interrupt());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return absl::UnavailableError(
      absl::StrCat("worker ", kv.rank(), " was restarted, and no worker has ",
                   "loaded the checkpoint in ", folder, "; start the job again"));
}

}  // namespace kvtrain::checkpoint

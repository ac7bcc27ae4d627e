#include "kvstore/checkpoint/restored_marker.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "kvstore/membership/member_core.h"

namespace kvtrain::checkpoint {
namespace {

constexpr const char* kRestoredTag = "kvtrain/restored";

}  // namespace

absl::Status SetRestoredMarker(Participant& self) {
  self.OnRestored();
  return self.AllGather(kRestoredTag, "").status();
}

absl::Status AwaitRestoredMarker(Participant& self, const std::string& folder) {
  const Options& options = self.options();
  const Time start = self.Now();
  while (self.TimeStalled(start) < *options.timeout) {
    KVTRAIN_ASSIGN(const KVStore::Gathered marks, self.LastGather(kRestoredTag));
    if (std::ranges::any_of(marks, [](const auto& mark) { return mark.has_value(); })) {
      return absl::OkStatus();
    }
    if (options.check_interrupt) KVTRAIN_TRY(options.check_interrupt());
    self.Sleep(std::chrono::milliseconds(20));
  }
  return absl::UnavailableError(
      absl::StrCat("worker ", self.assignment().rank, " was restarted, and no worker has ",
                   "loaded the checkpoint in ", folder, "; start the job again"));
}

}  // namespace kvtrain::checkpoint

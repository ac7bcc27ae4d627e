#include "kvstore/checkpoint/restored_marker.h"

#include <algorithm>
#include <array>
#include <thread>

#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "kvstore/client/session.h"

namespace kvtrain::checkpoint {
namespace {

constexpr std::array<uint64_t, 1> kMarkerRow = {0};

// A table, since that needs no first values from rank 0.
absl::StatusOr<Table> MarkerTable(KVStore& kv) {
  return kv.table("kvtrain/anchor",
                  {.dim = 1, .init = TableOptions::Init::kZeros, .reduction = true});
}

}  // namespace

absl::Status SetRestoredMarker(KVStore& kv, Session& session) {
  session.restored = true;
  KVTRAIN_ASSIGN(Table table, MarkerTable(kv));
  const std::array<float, 1> mark = {1};
  return table.push(kMarkerRow, mark);
}

absl::Status AwaitRestoredMarker(KVStore& kv, Session& session, const std::string& folder) {
  KVTRAIN_ASSIGN(Table table, MarkerTable(kv));
  const Options& options = session.catalog.options();
  const Time start = Clock::now();
  while (Clock::now() - std::max(start, session.member->job_progress().any) < *options.timeout) {
    std::array<float, 1> mark{};
    KVTRAIN_TRY(table.pull(kMarkerRow, mark));
    if (mark[0] != 0) return absl::OkStatus();
    if (options.check_interrupt) KVTRAIN_TRY(options.check_interrupt());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return absl::UnavailableError(
      absl::StrCat("worker ", kv.rank(), " was restarted, and no worker has ",
                   "loaded the checkpoint in ", folder, "; start the job again"));
}

}  // namespace kvtrain::checkpoint

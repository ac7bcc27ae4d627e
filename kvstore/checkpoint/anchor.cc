#include "kvstore/checkpoint/anchor.h"

#include <algorithm>
#include <array>
#include <thread>

#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "kvstore/client/session.h"

namespace kvtrain::checkpoint {
namespace {

constexpr std::array<uint64_t, 1> kAnchorRow = {0};

// A table, since that needs no first values from rank 0.
absl::StatusOr<Table> AnchorTable(KVStore& kv) {
  return kv.table("kvtrain/anchor",
                  {.dim = 1, .init = TableOptions::Init::kZeros, .reduction = true});
}

}  // namespace

absl::Status SetAnchor(KVStore& kv, Session& session) {
  session.anchored = true;
  KVTRAIN_ASSIGN(Table table, AnchorTable(kv));
  const std::array<float, 1> mark = {1};
  return table.push(kAnchorRow, mark);
}

absl::Status AwaitAnchor(KVStore& kv, Session& session, const std::string& folder) {
  KVTRAIN_ASSIGN(Table table, AnchorTable(kv));
  const Options& options = session.catalog.options();
  const Time start = Clock::now();
  while (Clock::now() - std::max(start, session.member->job_progress().any) < *options.timeout) {
    std::array<float, 1> mark{};
    KVTRAIN_TRY(table.pull(kAnchorRow, mark));
    if (mark[0] != 0) return absl::OkStatus();
    if (options.check_interrupt) KVTRAIN_TRY(options.check_interrupt());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return absl::UnavailableError(
      absl::StrCat("worker ", kv.rank(), " was restarted, and no worker has ",
                   "loaded the checkpoint in ", folder, "; start the job again"));
}

}  // namespace kvtrain::checkpoint

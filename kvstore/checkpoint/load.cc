// KVStore::load and resume. The lowest rank chooses a checkpoint, and has all of it checked before
// any value changes.
#include <algorithm>

#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/restored_marker.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/client/control_request.h"
#include "kvstore/client/session.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain {
namespace checkpoint {
namespace {

namespace fs = std::filesystem;

using SavedKeys = std::map<std::string, SavedKey>;

// Those of all workers.
absl::StatusOr<SavedKeys> DeclaredKeys(Session& session) {
  KVTRAIN_ASSIGN(const auto listed, RunControlRequest(session, proto::Request::USE_FILES,
                                                      EncodeCheckpointOp(CheckpointOp::kList, {})));
  Manifest all;
  for (const proto::Reply& reply : listed) {
    KVTRAIN_ASSIGN(const Manifest share, Manifest::Parse(reply.result()));
    all.Merge(share);
  }
  return all.keys;
}

absl::Status CompareKeys(const SavedKeys& declared, const SavedKeys& saved, bool strict) {
  bool any_shared = false;
  for (const auto& [name, key] : declared) {
    const auto found = saved.find(name);
    if (found == saved.end()) {
      if (strict) return Invalid("it lacks key ", Quoted(name), ", and the load is strict");
      continue;
    }
    any_shared = true;
    const SavedKey& old = found->second;
    if (key.StoredAs(old)) continue;
    if (key.Describe() != old.Describe()) {
      return Invalid("key ", Quoted(name), " is saved as ", old.Describe(), " and declared as ",
                     key.Describe());
    }
    return Invalid("key ", Quoted(name), " is saved in chunks of ", old.spec.chunk_values(),
                   " values, not ", key.spec.chunk_values(), "; use the same chunk_bytes");
  }
  for (const auto& [name, key] : saved) {
    if (declared.contains(name)) continue;
    if (strict)
      return Invalid("its key ", Quoted(name), " is not declared, and the load is strict");
    if (!any_shared) return Invalid("none of its keys, such as ", Quoted(name), ", is declared");
  }
  return absl::OkStatus();
}

absl::Status CheckWhole(Session& session, const fs::path& path, const SavedKeys& declared,
                        bool strict) {
  KVTRAIN_ASSIGN(const Manifest manifest, Manifest::Read(path));
  KVTRAIN_TRY(Within(path, CompareKeys(declared, manifest.keys, strict)));
  for (const auto& [rank, worker] : manifest.workers) {
    KVTRAIN_TRY(OpenVerifiedPart(path, worker.file).status());
  }
  return RunControlRequest(session, proto::Request::USE_FILES,
                           EncodeCheckpointOp(CheckpointOp::kCheck, path))
      .status();
}

// Returns the checkpoint's path within `folder`, which is empty if there is none.
absl::StatusOr<std::string> LoadServers(Session& session, const fs::path& folder,
                                        const LoadOptions& options) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> candidates, Find(folder));
  if (candidates.empty()) return "";
  KVTRAIN_ASSIGN(const SavedKeys declared, DeclaredKeys(session));
  absl::Status damage;
  for (const fs::path& path : candidates) {
    const absl::Status checked = CheckWhole(session, path, declared, options.strict);
    if (absl::IsDataLoss(checked)) {
      damage.Update(checked);
      if (path == candidates.back()) break;
      session.catalog.options().on_warning(
          absl::StrCat(checked.message(), "; trying the checkpoint before it"));
      continue;
    }
    KVTRAIN_TRY(checked);
    const CheckpointOp task =
        options.optimizer_state ? CheckpointOp::kLoad : CheckpointOp::kLoadValues;
    KVTRAIN_TRY(
        RunControlRequest(session, proto::Request::LOAD, EncodeCheckpointOp(task, path)).status());
    return path == folder ? "." : path.filename().string();
  }
  return Within("no checkpoint is whole", damage);
}

absl::StatusOr<std::string> LoadWorker(Session& session, const fs::path& path,
                                       const LoadOptions& options) {
  const uint32_t rank = session.assignment.rank;
  KVTRAIN_ASSIGN(const Manifest manifest, Manifest::Read(path));
  const std::unique_lock lock = session.Lock();
  KVTRAIN_TRY(LoadWorkerFile(path, manifest,
                             options.optimizer_state ? std::optional(rank) : std::nullopt,
                             session.catalog));
  return ExtraIn(path, manifest, rank);
}

absl::StatusOr<std::optional<std::string>> LoadNewest(Session& session, CheckpointGroup& group,
                                                      const LoadOptions& options) {
  KVTRAIN_ASSIGN(const CheckpointGroup::Results chosen,
                 group.Exchange(group.leads() ? LoadServers(session, group.folder(), options) : "",
                                CheckpointGroup::Needs::kLeader));
  const std::string& name = chosen.at(group.leader());
  if (name.empty()) return std::nullopt;
  absl::StatusOr<std::string> extra = LoadWorker(session, group.folder() / name, options);
  // This also keeps asynchronous pushes back until all have loaded.
  KVTRAIN_TRY(group
                  .Exchange(extra.ok() ? absl::StatusOr<std::string>("") : extra.status(),
                            CheckpointGroup::Needs::kLeader)
                  .status());
  return *std::move(extra);
}

// If the leader is lost, the next one loads all values again.
absl::StatusOr<std::optional<std::string>> LoadDespiteLosses(KVStore& kv, Session& session,
                                                             CheckpointGroup& group,
                                                             const LoadOptions& options) {
  const ProgressScope progress = session.member->TrackProgress();
  session.driver.OnLoad();
  for (;;) {
    absl::StatusOr<std::optional<std::string>> extra = LoadNewest(session, group, options);
    if (!IsLossOfWorker(extra.status())) return extra;
    KVTRAIN_ASSIGN(group, CheckpointGroup::Form(kv, "load", group.folder(), ""));
  }
}

absl::StatusOr<std::optional<std::string>> OnlyExtra(const std::string& folder, int rank) {
  absl::StatusOr<std::optional<std::string>> extra = ReadExtra(folder, rank);
  if (extra.ok()) return extra;
  return MarkedUsable(extra.status());
}

}  // namespace
}  // namespace checkpoint

absl::StatusOr<std::string> KVStore::load(const std::string& folder, const LoadOptions& options) {
  KVTRAIN_ASSIGN(auto group, checkpoint::CheckpointGroup::Form(*this, "load", folder, ""));
  KVTRAIN_ASSIGN(std::optional<std::string> extra,
                 checkpoint::LoadDespiteLosses(*this, *session_, group, options));
  if (!extra) return Invalid("there is no checkpoint in ", group.folder().string());
  KVTRAIN_TRY(checkpoint::SetRestoredMarker(*this, *session_));
  return *std::move(extra);
}

absl::StatusOr<std::optional<std::string>> KVStore::resume(const std::string& folder) {
  if (restarted()) {
    KVTRAIN_ASSIGN(std::optional<std::string> extra, checkpoint::OnlyExtra(folder, rank()));
    if (extra) KVTRAIN_TRY(checkpoint::AwaitRestoredMarker(*this, *session_, folder));
    return extra;
  }
  std::unique_lock lock = session_->Lock();
  // Steps from first values, such as a warm-up, are no progress beyond the checkpoint.
  const std::string trained =
      session_->restored && session_->catalog.has_trained() ? "trained" : "";
  lock.unlock();
  KVTRAIN_ASSIGN(auto group, checkpoint::CheckpointGroup::Form(*this, "resume", folder, trained));
  const bool live = std::ranges::any_of(group.first_results(),
                                        [](const auto& result) { return !result.second.empty(); });
  KVTRAIN_ASSIGN(std::optional<std::string> extra,
                 live ? checkpoint::OnlyExtra(folder, rank())
                      : checkpoint::LoadDespiteLosses(*this, *session_, group, {}));
  KVTRAIN_TRY(checkpoint::SetRestoredMarker(*this, *session_));
  if (live && extra && group.leads()) {
    session_->catalog.options().on_warning(
        "this job has trained already, so resume leaves its values alone; load would rewind it");
  }
  return extra;
}

}  // namespace kvtrain

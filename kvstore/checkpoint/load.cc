#include "kvstore/checkpoint/load.h"

#include <algorithm>
#include <set>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/commit.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/restored_marker.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/membership/member_core.h"
#include "kvstore/wire/checkpoint_op.h"
#include "proto/partition_state.pb.h"

namespace kvtrain::checkpoint {
namespace {

namespace fs = std::filesystem;

using SavedKeys = std::map<std::string, SavedKey>;

// The keys that any worker has declared, as the servers list them.
absl::StatusOr<SavedKeys> DeclaredKeys(Participant& self) {
  KVTRAIN_ASSIGN(const auto listed,
                 self.RunControlRequest(proto::Request::USE_FILES,
                                        CheckpointTask{CheckpointOp::kList}.Encode()));
  SavedKeys keys;
  for (const proto::Reply& reply : listed) {
    proto::PartitionState partition;
    if (!partition.ParseFromString(reply.result())) {
      return absl::InternalError("a server sent a malformed list of keys");
    }
    for (const proto::KeyState& key : partition.keys()) {
      keys.try_emplace(key.name(), SavedKey::Of(key.spec()));
    }
  }
  return keys;
}

absl::Status CompareKeys(const SavedKeys& declared, const Manifest& manifest, bool strict) {
  const SavedKeys& saved = manifest.keys;
  std::set<std::string> in_common;
  for (const auto& [name, key] : declared) {
    const auto found = saved.find(manifest.NameOf(name));
    if (found == saved.end()) {
      if (strict) return Invalid("it lacks key ", Quoted(name), ", and the load is strict");
      continue;
    }
    in_common.insert(found->first);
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
    if (in_common.contains(name)) continue;
    if (strict)
      return Invalid("its key ", Quoted(name), " is not declared, and the load is strict");
    if (in_common.empty())
      return Invalid("none of its keys, such as ", Quoted(name), ", is declared");
  }
  return absl::OkStatus();
}

absl::StatusOr<Manifest> VerifyCheckpoint(Participant& self, const CheckpointTask& check,
                                          const SavedKeys& declared, bool strict) {
  KVTRAIN_ASSIGN(Manifest manifest, Manifest::Read(check.folder));
  KVTRAIN_TRY(Within(check.folder, CompareKeys(declared, manifest, strict)));
  for (const auto& [rank, worker] : manifest.workers) {
    KVTRAIN_TRY(VerifyPart(check.folder, worker.file));
  }
  KVTRAIN_TRY(self.RunControlRequest(proto::Request::USE_FILES, check.Encode()).status());
  return manifest;
}

// For the leader: has the servers load the newest checkpoint that is undamaged. Returns its path
// within `folder`, or an empty string if the folder has no checkpoint. It sets `loaded` to the
// manifest.
absl::StatusOr<std::string> LoadServers(Participant& self, const fs::path& folder,
                                        const LoadOptions& options,
                                        std::optional<Manifest>& loaded) {
  KVTRAIN_TRY(AwaitBackgroundSave(self).status());
  KVTRAIN_ASSIGN(const std::vector<fs::path> candidates, Find(folder));
  if (candidates.empty()) return "";
  KVTRAIN_ASSIGN(const SavedKeys declared, DeclaredKeys(self));
  absl::Status damage;
  for (const fs::path& path : candidates) {
    CheckpointTask task{CheckpointOp::kCheck, path, RandomName()};
    absl::StatusOr<Manifest> manifest = VerifyCheckpoint(self, task, declared, options.strict);
    const absl::Status checked = manifest.status();
    if (absl::IsDataLoss(checked)) {
      damage.Update(checked);
      if (path == candidates.back()) break;
      self.options().on_warning(
          absl::StrCat(checked.message(), "; trying the checkpoint before it"));
      continue;
    }
    KVTRAIN_TRY(checked);
    task.op = options.optimizer_state ? CheckpointOp::kLoad : CheckpointOp::kLoadValues;
    KVTRAIN_TRY(self.RunControlRequest(proto::Request::LOAD, task.Encode()).status());
    loaded = *std::move(manifest);
    return path == folder ? "." : path.filename().string();
  }
  return Within("no checkpoint is whole", damage);
}

// Restores this worker's own state, and returns its extra.
absl::StatusOr<std::string> LoadWorker(Participant& self, const fs::path& path,
                                       std::optional<Manifest> manifest,
                                       const LoadOptions& options) {
  if (!manifest) {
    KVTRAIN_ASSIGN(manifest, Manifest::Read(path));
  }
  const std::unique_lock lock = self.LockCatalog();
  return LoadWorkerFile(path, *manifest, self.assignment().rank, options.optimizer_state,
                        self.catalog());
}

absl::StatusOr<std::optional<std::string>> LoadNewest(Participant& self, CheckpointGroup& group,
                                                      const LoadOptions& options) {
  std::optional<Manifest> manifest;
  KVTRAIN_ASSIGN(
      const CheckpointGroup::Results chosen,
      group.Exchange(group.is_leader() ? LoadServers(self, group.folder(), options, manifest) : "",
                     CheckpointGroup::Needs::kLeader));
  const std::string& name = chosen.at(group.leader());
  if (name.empty()) return std::nullopt;
  absl::StatusOr<std::string> extra = LoadWorker(
      self, name == "." ? group.folder() : group.folder() / name, std::move(manifest), options);
  // The exchange also holds back asynchronous pushes until every worker has loaded.
  KVTRAIN_TRY(group
                  .Exchange(extra.ok() ? absl::StatusOr<std::string>("") : extra.status(),
                            CheckpointGroup::Needs::kLeader)
                  .status());
  return *std::move(extra);
}

// If the leader is lost, the next one loads all values again.
absl::StatusOr<std::optional<std::string>> LoadWithRetries(Participant& self,
                                                           CheckpointGroup& group,
                                                           const LoadOptions& options) {
  self.OnLoad();
  for (;;) {
    absl::StatusOr<std::optional<std::string>> extra = LoadNewest(self, group, options);
    if (!IsLossOfWorker(extra.status())) return extra;
    KVTRAIN_ASSIGN(group, CheckpointGroup::Form(self, "load", group.folder(), ""));
  }
}

absl::StatusOr<std::optional<std::string>> ReadOwnExtra(const Participant& self,
                                                        const std::string& folder) {
  absl::StatusOr<std::optional<std::string>> extra =
      ReadExtra(folder, static_cast<int>(self.assignment().rank));
  if (extra.ok()) return extra;
  return MarkedUsable(extra.status());
}

}  // namespace

absl::StatusOr<std::string> Load(Participant& self, const std::string& folder,
                                 const LoadOptions& options) {
  KVTRAIN_ASSIGN(auto group, CheckpointGroup::Form(self, "load", folder, ""));
  KVTRAIN_ASSIGN(std::optional<std::string> extra, LoadWithRetries(self, group, options));
  if (!extra) return Invalid("there is no checkpoint in ", group.folder().string());
  KVTRAIN_TRY(SetRestoredMarker(self));
  return *std::move(extra);
}

absl::StatusOr<std::optional<std::string>> Resume(Participant& self, const std::string& folder,
                                                  bool has_progressed) {
  if (self.assignment().is_late()) {
    KVTRAIN_ASSIGN(std::optional<std::string> extra, ReadOwnExtra(self, folder));
    if (extra) KVTRAIN_TRY(AwaitRestoredMarker(self, folder));
    return extra;
  }
  KVTRAIN_ASSIGN(auto group,
                 CheckpointGroup::Form(self, "resume", folder, has_progressed ? "trained" : ""));
  const bool keep_values = std::ranges::any_of(
      group.first_results(), [](const auto& result) { return !result.second.empty(); });
  KVTRAIN_ASSIGN(std::optional<std::string> extra,
                 keep_values ? ReadOwnExtra(self, folder) : LoadWithRetries(self, group, {}));
  KVTRAIN_TRY(SetRestoredMarker(self));
  if (keep_values && extra && group.is_leader()) {
    self.options().on_warning(
        "this job has trained already, so resume leaves its values alone; load would rewind it");
  }
  return extra;
}

}  // namespace kvtrain::checkpoint

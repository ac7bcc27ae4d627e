// The leader's side of a save once the servers have taken their cuts: it waits for their files,
// publishes the checkpoint and prunes older ones. In a background save the workers go on meanwhile,
// and learn the outcome from partition 0.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/checkpoint/participant.h"
#include "kvstore/format/manifest.h"

namespace kvtrain::checkpoint {

struct PendingCommit {
  std::filesystem::path draft;
  // It lacks the keys and the partitions. Its base is dropped if no partition writes a delta.
  Manifest manifest;
  // The `task` of the servers' cuts.
  std::string cut;
  int keep = 0;
};

absl::Status CommitNow(Participant& self, PendingCommit commit);
// Returns once partition 0 knows of the save.
absl::Status CommitInBackground(Participant& self, PendingCommit commit);

// Removes what a failed save has written.
void DiscardSave(Participant& self, const std::filesystem::path& draft);

// The job's latest background save. Its draft is empty if there has been none.
absl::StatusOr<proto::BackgroundSave> LookAtBackgroundSave(Participant& self);
// The same, once it is over. An error is the store's, and not that save's.
absl::StatusOr<proto::BackgroundSave> AwaitBackgroundSave(Participant& self);

}  // namespace kvtrain::checkpoint

// The workers' side of a save. Each writes its own file. The lowest rank among them, the leader,
// also has the workers that have joined write theirs and the servers take their cuts, and then
// commits the checkpoint.
#pragma once

#include <string>

#include "kvstore/checkpoint/participant.h"

namespace kvtrain::checkpoint {

// Implements KVStore::save.
absl::Status Save(Participant& self, const std::string& folder, const SaveOptions& options);
// Implements KVStore::save_async. AwaitBackgroundSave then gives the outcome.
absl::Status SaveInBackground(Participant& self, const std::string& folder,
                              const SaveOptions& options);

// For a worker that waits in a join: writes its file into `draft`, and reports how that went.
absl::Status AnswerSaveRequest(Participant& self, const std::string& draft);

}  // namespace kvtrain::checkpoint

#include "kvstore/checkpoint/commit.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain::checkpoint {
namespace {

namespace fs = std::filesystem;

using proto::Request;
using Replies = std::vector<proto::Reply>;

// Only a caller that is waiting times out, so a background thread never does. That ends the job,
// with the cause that is_over() has left in `stall`. It comes a little sooner than the timeout of
// the workers that wait for this one, since those cannot tell the cause.
absl::Status PollUntil(Participant& self, const std::string& stall,
                       absl::FunctionRef<absl::StatusOr<bool>()> is_over) {
  const Duration timeout = *self.options().timeout;
  constexpr Duration kShortestSleep = std::chrono::microseconds(500);
  constexpr Duration kLongestSleep = std::chrono::milliseconds(50);
  // A longer turn means that the process was suspended.
  constexpr Duration kLongestTurn = std::chrono::seconds(2);
  const Time start = self.Now();
  for (Time waiting_since = start;;) {
    const Time turn_start = self.Now();
    KVTRAIN_ASSIGN(const bool over, is_over());
    if (over) return absl::OkStatus();
    self.Sleep(std::clamp<Duration>((turn_start - start) / 16, kShortestSleep, kLongestSleep));
    if (self.Now() - turn_start > kLongestTurn) waiting_since = self.Now();
    if (self.is_background() || self.TimeStalled(waiting_since) < timeout - timeout / 8) continue;
    absl::Status timed_out = absl::DeadlineExceededError(
        absl::StrCat("timed out after ", InSeconds(timeout), ": ", stall));
    self.Abort(timed_out);
    return timed_out;
  }
}

absl::StatusOr<Replies> AskOfWrites(Participant& self, CheckpointOp op, const fs::path& draft) {
  return self.RunUnordered(Request::POLL_SAVE, CheckpointTask{op, draft}.Encode(), {});
}

// Null if no partition is in that state.
const proto::Reply* FindState(WriteState state, const Replies& replies) {
  const auto found = std::ranges::find_if(replies, [state](const proto::Reply& reply) {
    return reply.result().starts_with(static_cast<char>(state));
  });
  return found == replies.end() ? nullptr : &*found;
}

bool IsAnyWriting(const Replies& replies, std::string& stall) {
  const proto::Reply* writing = FindState(WriteState::kWriting, replies);
  if (writing == nullptr) return false;
  stall = writing->result().substr(1) + " has not written its part of a checkpoint";
  return true;
}

// A partition that has moved to another server can be cut again only while the workers wait.
absl::Status CollectPartitions(Participant& self, PendingCommit& commit) {
  Replies replies;
  std::string stall = "the partitions of a save keep moving";
  KVTRAIN_TRY(PollUntil(self, stall, [&]() -> absl::StatusOr<bool> {
    for (const CheckpointOp op : {CheckpointOp::kPoll, CheckpointOp::kCollect}) {
      KVTRAIN_ASSIGN(replies, AskOfWrites(self, op, commit.draft));
      if (FindState(WriteState::kUnknown, replies) != nullptr) {
        if (self.is_background()) {
          return absl::UnavailableError(
              "the save was given up, since a server was lost or came back during it");
        }
        KVTRAIN_TRY(self.RunControlRequest(Request::USE_FILES, commit.cut).status());
        return false;
      }
      if (IsAnyWriting(replies, stall)) return false;
    }
    return true;
  }));
  for (const proto::Reply& reply : replies) {
    proto::Outcome outcome;
    if (reply.result().empty() || !outcome.ParseFromString(reply.result().substr(1))) {
      return absl::InternalError("a server sent a malformed outcome");
    }
    KVTRAIN_ASSIGN(const std::string text, FromOutcome(outcome));
    KVTRAIN_ASSIGN(const Manifest partial, Manifest::Parse(text));
    commit.manifest.Merge(partial);
  }
  if (std::ranges::none_of(commit.manifest.partitions, &PartFile::is_delta)) {
    commit.manifest.base = {};
  }
  return absl::OkStatus();
}

// Returns a warning, which is usually empty.
absl::StatusOr<std::string> PublishAndPrune(Participant& self, PendingCommit& commit) {
  absl::Status status = CollectPartitions(self, commit);
  if (status.ok()) status = Publish(commit.draft, commit.manifest);
  if (!status.ok()) {
    DiscardSave(self, commit.draft);
    return status;
  }
  // The reply shows that this worker was still in the job after it had published. A leader that was
  // frozen and given up would otherwise prune the checkpoint that the others are loading.
  KVTRAIN_TRY(LookAtBackgroundSave(self).status());
  return std::string(Prune(FolderOfDraft(commit.draft), commit.keep).message());
}

}  // namespace

absl::Status CommitNow(Participant& self, PendingCommit commit) {
  KVTRAIN_ASSIGN(const std::string warning, PublishAndPrune(self, commit));
  if (!warning.empty()) self.options().on_warning(warning);
  return absl::OkStatus();
}

absl::Status CommitInBackground(Participant& self, PendingCommit commit) {
  KVTRAIN_TRY(self.RunUnordered(Request::WATCH_SAVE, commit.draft, {}).status());
  self.RunInBackground([commit = std::move(commit)](Participant& background) mutable {
    const proto::Outcome outcome = ToOutcome(PublishAndPrune(background, commit));
    // If this fails, the store has failed, and its next call says so.
    background.RunUnordered(Request::REPORT_SAVE, commit.draft, outcome).IgnoreError();
  });
  return absl::OkStatus();
}

// The draft is removed at once, since it may be what has filled the disk. That also stops the
// writes that have not begun. One that has may make the folder again.
void DiscardSave(Participant& self, const fs::path& draft) {
  RemoveDraft(draft);
  std::string stall;
  PollUntil(self, stall, [&]() -> absl::StatusOr<bool> {
    KVTRAIN_ASSIGN(const Replies replies, AskOfWrites(self, CheckpointOp::kPoll, draft));
    return !IsAnyWriting(replies, stall);
  }).IgnoreError();
  RemoveDraft(draft);
}

absl::StatusOr<proto::BackgroundSave> LookAtBackgroundSave(Participant& self) {
  KVTRAIN_ASSIGN(const Replies replies, self.RunUnordered(Request::WATCH_SAVE, "", {}));
  return replies.front().background_save();
}

absl::StatusOr<proto::BackgroundSave> AwaitBackgroundSave(Participant& self) {
  proto::BackgroundSave save;
  const std::string stall = "the files of the last checkpoint are not being written";
  KVTRAIN_TRY(PollUntil(self, stall, [&]() -> absl::StatusOr<bool> {
    KVTRAIN_ASSIGN(save, LookAtBackgroundSave(self));
    return save.draft().empty() || save.has_outcome();
  }));
  return save;
}

}  // namespace kvtrain::checkpoint

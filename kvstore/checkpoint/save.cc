#include "kvstore/checkpoint/save.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/commit.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/restored_marker.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/membership/member_core.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr auto kReportPoll = std::chrono::milliseconds(20);

// Returns the text of a partial manifest, which lists just that file.
absl::StatusOr<std::string> WriteOwnFile(Participant& self, const fs::path& draft,
                                         const std::optional<std::string>& extra) {
  const std::unique_lock lock = self.LockCatalog();
  const uint32_t rank = self.assignment().rank;
  Manifest partial;
  KVTRAIN_ASSIGN(
      partial.workers[rank],
      WriteWorkerFile(FilesOfDraft(draft) / NewWorkerFileName(draft, rank), self.catalog(), extra));
  return partial.ToText();
}

absl::Status MergePartialManifest(const absl::StatusOr<std::string>& text, Manifest& manifest) {
  KVTRAIN_TRY(text.status());
  KVTRAIN_ASSIGN(const Manifest partial, Manifest::Parse(*text));
  manifest.Merge(partial);
  return absl::OkStatus();
}

using JoinedWorkers = google::protobuf::RepeatedPtrField<proto::Reply::JoinedWorker>;

// Asks the workers that wait in a join for their files. Asking again gives their answers so far.
absl::StatusOr<JoinedWorkers> RequestSave(Participant& self, const fs::path& draft) {
  KVTRAIN_ASSIGN(const auto replies, self.RunControlRequest(proto::Request::REQUEST_SAVE, draft));
  return replies.front().joined();
}

// Polls until the joined worker `rank` has reported its file, and returns its partial manifest.
absl::StatusOr<std::string> AwaitReport(Participant& self, const CheckpointGroup& group,
                                        const fs::path& draft, uint32_t rank) {
  // Half, since the other workers give up on the leader after the whole timeout.
  const auto timeout = *self.options().timeout / 2;
  const Time start = self.Now();
  while (self.TimeStalled(start) < timeout) {
    KVTRAIN_ASSIGN(const JoinedWorkers joined, RequestSave(self, draft));
    const auto worker = std::find_if(joined.begin(), joined.end(),
                                     [&](const auto& each) { return each.rank() == rank; });
    if (worker == joined.end()) return group.WorkerLostError(rank);
    if (worker->has_outcome()) return FromOutcome(worker->outcome());
    self.Sleep(kReportPoll);
  }
  return absl::DeadlineExceededError(absl::StrCat("the save was given up, since worker ", rank,
                                                  ", which has joined, wrote nothing to ",
                                                  draft.string(), " within half of the timeout"));
}

// One attempt at a save, by one of its workers.
class SaveAttempt {
 public:
  SaveAttempt(Participant& self, CheckpointGroup group, const SaveOptions& options)
      : self_(self), group_(std::move(group)), options_(options) {}

  absl::Status Run(bool in_background) {
    const absl::StatusOr<CheckpointGroup::Results> partials = WriteWorkerFiles();
    absl::Status status = partials.status();
    if (status.ok() && group_.is_leader()) status = Cut(*partials);
    if (!status.ok() && !commit_.draft.empty()) DiscardSave(self_, commit_.draft);
    KVTRAIN_TRY(partials.status());
    if (status.ok() && group_.is_leader()) {
      status = (in_background ? CommitInBackground : CommitNow)(self_, std::move(commit_));
    }
    return group_
        .Exchange(status.ok() ? absl::StatusOr<std::string>("") : status,
                  CheckpointGroup::Needs::kLeader)
        .status();
  }

 private:
  // These come before the servers' files, whose syncs would hold them up.
  absl::StatusOr<CheckpointGroup::Results> WriteWorkerFiles() {
    KVTRAIN_ASSIGN(const CheckpointGroup::Results drafts,
                   group_.Exchange(Prepare(), CheckpointGroup::Needs::kAll));
    absl::StatusOr<std::string> own =
        WriteOwnFile(self_, drafts.at(group_.leader()), options_.extra);
    for (auto worker = joined_.begin(); own.ok() && worker != joined_.end(); ++worker) {
      const absl::Status merged = MergePartialManifest(
          AwaitReport(self_, group_, commit_.draft, worker->rank()), commit_.manifest);
      if (!merged.ok()) own = merged;
    }
    return group_.Exchange(own, CheckpointGroup::Needs::kAll);
  }

  // The leader returns the draft.
  absl::StatusOr<std::string> Prepare() {
    KVTRAIN_TRY(self_.LockFolder(group_.folder()));
    if (!group_.is_leader()) return "";
    // The last save may be led by a worker that has joined since.
    KVTRAIN_TRY(AwaitBackgroundSave(self_).status());
    KVTRAIN_ASSIGN(const Draft draft, StartDraft(group_.folder()));
    commit_.draft = draft.path;
    KVTRAIN_ASSIGN(joined_, RequestSave(self_, draft.path));
    // The reply shows that this worker was still in the job after it had listed those drafts. A
    // leader that was frozen and given up would otherwise remove the draft of the next one.
    for (const fs::path& other : draft.others) RemoveDraft(other);
    newest_ = draft.newest;
    return draft.path.string();
  }

  absl::Status Cut(const CheckpointGroup::Results& partials) {
    // A worker that joins after this save would otherwise write its file again.
    KVTRAIN_TRY(RequestSave(self_, "").status());
    Manifest& manifest = commit_.manifest;
    manifest.created = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone());
    manifest.num_workers = static_cast<uint32_t>(self_.assignment().workers());
    for (const auto& [rank, text] : partials) KVTRAIN_TRY(MergePartialManifest(text, manifest));

    CheckpointTask task{CheckpointOp::kCut, commit_.draft};
    const std::optional<Manifest> base = options_.whole || newest_.empty()
                                             ? std::nullopt
                                             : ReadAsBase(newest_, self_.chain_limits());
    if (base && base->partitions.size() == self_.assignment().partitions()) {
      manifest.base = {newest_.filename(), base->checksum};
      for (const PartFile& part : base->partitions) absl::StrAppend(&task.detail, part.name, "/");
    }
    commit_.cut = task.Encode();
    commit_.keep = options_.keep;
    return self_.RunControlRequest(proto::Request::USE_FILES, commit_.cut).status();
  }

  Participant& self_;
  CheckpointGroup group_;
  const SaveOptions& options_;
  // Only the leader uses these three.
  PendingCommit commit_;
  JoinedWorkers joined_;
  fs::path newest_;
};

absl::Status SaveOnce(Participant& self, const std::string& folder, const SaveOptions& options,
                      bool in_background) {
  absl::StatusOr<std::string> checked = "";
  if (options.keep < 1) checked = Invalid("keep must be at least 1, not ", options.keep);
  KVTRAIN_ASSIGN(auto group, CheckpointGroup::Form(self, in_background ? "background save" : "save",
                                                   folder, checked));
  KVTRAIN_TRY(SetRestoredMarker(self));
  return SaveAttempt(self, std::move(group), options).Run(in_background);
}

// The loop ends, since no worker enters the job between two attempts: each has fewer than the last.
absl::Status SaveWithRetries(Participant& self, const std::string& folder,
                             const SaveOptions& options, bool in_background) {
  for (;;) {
    absl::Status status = SaveOnce(self, folder, options, in_background);
    if (!IsLossOfWorker(status) || !self.assignment().membership.restarts()) return status;
  }
}

}  // namespace

absl::Status Save(Participant& self, const std::string& folder, const SaveOptions& options) {
  return SaveWithRetries(self, folder, options, /*in_background=*/false);
}

absl::Status SaveInBackground(Participant& self, const std::string& folder,
                              const SaveOptions& options) {
  return SaveWithRetries(self, folder, options, /*in_background=*/true);
}

absl::Status AnswerSaveRequest(Participant& self, const std::string& draft) {
  const absl::StatusOr<std::string> written =
      IsDraft(draft) &&
              (blob::IsRemote(draft) || blob::Stat(draft).value_or(blob::Entry()).is_folder)
          ? WriteOwnFile(self, draft, std::nullopt)
          : Invalid("worker ", self.assignment().rank, ", which has joined, cannot see ", draft,
                    "; all hosts must share that folder");
  return self.RunUnordered(proto::Request::REPORT_SAVE, draft, ToOutcome(written)).status();
}

}  // namespace kvtrain::checkpoint

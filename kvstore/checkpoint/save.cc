#include "kvstore/checkpoint/save.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/checkpoint_group.h"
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
  KVTRAIN_ASSIGN(partial.workers[rank], WriteWorkerFile(draft, rank, self.catalog(), extra));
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

// For the leader: has the servers and the workers that have joined write their files, and adds
// those to `manifest`. Then it writes its own file, as every worker does.
absl::StatusOr<std::string> CollectFiles(Participant& self, const CheckpointGroup& group,
                                         const fs::path& draft, const std::string& extra,
                                         Manifest& manifest) {
  KVTRAIN_ASSIGN(const std::vector<fs::path> other_drafts, StartDraft(draft));
  KVTRAIN_ASSIGN(const JoinedWorkers joined, RequestSave(self, draft));
  // The reply shows that this worker was still in the job after it had listed those drafts. A
  // leader that was frozen and given up would otherwise remove the draft of the next one.
  std::error_code ignored;
  for (const fs::path& other : other_drafts) fs::remove_all(other, ignored);
  KVTRAIN_ASSIGN(const auto written,
                 self.RunControlRequest(proto::Request::USE_FILES,
                                        EncodeCheckpointOp(CheckpointOp::kWrite, draft)));
  for (const proto::Reply& reply : written) {
    KVTRAIN_TRY(MergePartialManifest(reply.result(), manifest));
  }
  for (const proto::Reply::JoinedWorker& worker : joined) {
    KVTRAIN_TRY(MergePartialManifest(AwaitReport(self, group, draft, worker.rank()), manifest));
  }
  return WriteOwnFile(self, draft, extra);
}

// For the leader, once all files are written.
absl::StatusOr<std::string> PublishAndPrune(Participant& self, const fs::path& draft,
                                            const CheckpointGroup::Results& partials, int keep,
                                            Manifest& manifest) {
  for (const auto& [rank, text] : partials) KVTRAIN_TRY(MergePartialManifest(text, manifest));
  KVTRAIN_TRY(Publish(draft, manifest));
  // The reply shows that this worker was still in the job after it had published. A leader that was
  // frozen and given up would otherwise prune the checkpoint that the others are loading.
  KVTRAIN_TRY(RequestSave(self, draft).status());
  if (const absl::Status pruned = Prune(draft.parent_path(), keep); !pruned.ok()) {
    self.options().on_warning(std::string(pruned.message()));
  }
  return "";
}

absl::Status SaveInto(Participant& self, CheckpointGroup& group, const fs::path& draft,
                      const SaveOptions& options) {
  Manifest manifest{
      .created = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone()),
      .num_workers = static_cast<uint32_t>(self.assignment().workers())};
  const auto write = [&]() -> absl::StatusOr<std::string> {
    KVTRAIN_TRY(self.LockFolder(draft.parent_path()));
    return group.is_leader() ? CollectFiles(self, group, draft, options.extra, manifest)
                             : WriteOwnFile(self, draft, options.extra);
  };
  KVTRAIN_ASSIGN(const CheckpointGroup::Results partials,
                 group.Exchange(write(), CheckpointGroup::Needs::kAll));
  const absl::StatusOr<std::string> published =
      group.is_leader() ? PublishAndPrune(self, draft, partials, options.keep, manifest) : "";
  return group.Exchange(published, CheckpointGroup::Needs::kLeader).status();
}

absl::Status SaveOnce(Participant& self, const std::string& folder, const SaveOptions& options) {
  absl::StatusOr<std::string> draft_name = RandomName();
  if (options.keep < 1) draft_name = Invalid("keep must be at least 1, not ", options.keep);
  KVTRAIN_ASSIGN(auto group, CheckpointGroup::Form(self, "save", folder, draft_name));
  KVTRAIN_TRY(SetRestoredMarker(self));
  const fs::path draft = DraftIn(group.folder(), group.first_results().at(group.leader()));
  absl::Status status = SaveInto(self, group, draft, options);
  // A failed draft is removed at once, since it may be what has filled the disk.
  std::error_code ignored;
  if (!status.ok() && group.is_leader()) fs::remove_all(draft, ignored);
  return status;
}

}  // namespace

// The loop ends, since no worker enters the job between two attempts: each has fewer than the last.
absl::Status Save(Participant& self, const std::string& folder, const SaveOptions& options) {
  for (;;) {
    absl::Status status = SaveOnce(self, folder, options);
    if (!IsLossOfWorker(status) || !self.assignment().membership.restarts()) return status;
  }
}

absl::Status AnswerSaveRequest(Participant& self, const std::string& draft) {
  std::error_code ignored;
  const absl::StatusOr<std::string> written =
      IsDraft(draft) && fs::is_directory(draft, ignored)
          ? WriteOwnFile(self, draft, std::nullopt)
          : Invalid("worker ", self.assignment().rank, ", which has joined, cannot see ", draft,
                    "; all hosts must share that folder");
  return self.ReportSave(draft, ToOutcome(written));
}

}  // namespace kvtrain::checkpoint

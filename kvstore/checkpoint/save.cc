// KVStore::save, and join, from which a worker takes part in saves. All workers write their files,
// and the lowest rank among them has the servers and the workers that have joined write theirs, and
// then publishes the checkpoint.
#include <algorithm>
#include <thread>

#include "absl/time/clock.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/restored_marker.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/client/control_request.h"
#include "kvstore/client/session.h"
#include "kvstore/job/folder_locks.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain {
namespace checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr auto kReportPoll = std::chrono::milliseconds(20);

// Returns a Manifest of the file, as text.
absl::StatusOr<std::string> WriteOwnFile(Session& session, const fs::path& draft,
                                         const std::optional<std::string>& extra) {
  const std::unique_lock lock = session.Lock();
  const uint32_t rank = session.assignment.rank;
  Manifest share;
  KVTRAIN_ASSIGN(share.workers[rank], WriteWorkerFile(draft, rank, session.catalog, extra));
  return share.ToText();
}

absl::Status MergeShare(const absl::StatusOr<std::string>& text, Manifest& manifest) {
  KVTRAIN_TRY(text.status());
  KVTRAIN_ASSIGN(const Manifest share, Manifest::Parse(*text));
  manifest.Merge(share);
  return absl::OkStatus();
}

using JoinedWorkers = google::protobuf::RepeatedPtrField<proto::Reply::JoinedWorker>;

// Asks the workers that wait in a join for their files. Asking again gives their answers so far.
absl::StatusOr<JoinedWorkers> RequestSave(Session& session, const fs::path& draft) {
  KVTRAIN_ASSIGN(const auto replies,
                 RunControlRequest(session, proto::Request::REQUEST_SAVE, draft));
  return replies.front().joined();
}

absl::StatusOr<std::string> AwaitReport(Session& session, const CheckpointGroup& group,
                                        const fs::path& draft, uint32_t rank) {
  // Half, since the other workers give up on the leader after the whole timeout.
  const auto timeout = *session.catalog.options().timeout / 2;
  const Time start = Clock::now();
  while (Clock::now() - std::max(start, session.member->job_progress().any) < timeout) {
    KVTRAIN_ASSIGN(const JoinedWorkers joined, RequestSave(session, draft));
    const auto worker = std::find_if(joined.begin(), joined.end(),
                                     [&](const auto& each) { return each.rank() == rank; });
    if (worker == joined.end()) return group.Lost(rank);
    if (worker->has_outcome()) return FromOutcome(worker->outcome());
    std::this_thread::sleep_for(kReportPoll);
  }
  return absl::DeadlineExceededError(absl::StrCat("the save was given up, since worker ", rank,
                                                  ", which has joined, wrote nothing to ",
                                                  draft.string(), " within half of the timeout"));
}

// The leader's step: it has the servers and the workers that have joined write their files.
absl::StatusOr<std::string> CollectFiles(Session& session, const CheckpointGroup& group,
                                         const fs::path& draft, const std::string& extra,
                                         Manifest& manifest) {
  KVTRAIN_TRY(StartDraft(draft));
  KVTRAIN_ASSIGN(const JoinedWorkers joined, RequestSave(session, draft));
  KVTRAIN_ASSIGN(const auto written,
                 RunControlRequest(session, proto::Request::USE_FILES,
                                   EncodeCheckpointOp(CheckpointOp::kWrite, draft)));
  for (const proto::Reply& reply : written) KVTRAIN_TRY(MergeShare(reply.result(), manifest));
  for (const proto::Reply::JoinedWorker& worker : joined) {
    KVTRAIN_TRY(MergeShare(AwaitReport(session, group, draft, worker.rank()), manifest));
  }
  return WriteOwnFile(session, draft, extra);
}

absl::StatusOr<std::string> Complete(Session& session, const fs::path& draft,
                                     const CheckpointGroup::Results& shares, int keep,
                                     Manifest& manifest) {
  for (const auto& [rank, share] : shares) KVTRAIN_TRY(MergeShare(share, manifest));
  KVTRAIN_TRY(Publish(draft, manifest));
  if (const absl::Status pruned = Prune(draft.parent_path(), keep); !pruned.ok()) {
    session.catalog.options().on_warning(std::string(pruned.message()));
  }
  return "";
}

absl::Status SaveInto(Session& session, CheckpointGroup& group, const fs::path& draft,
                      const SaveOptions& options) {
  Manifest manifest{
      .created = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone()),
      .num_workers = static_cast<uint32_t>(session.assignment.workers())};
  const auto write = [&]() -> absl::StatusOr<std::string> {
    KVTRAIN_TRY(session.folder_locks.Take(draft.parent_path(), session.assignment.membership.job(),
                                          FolderLocks::Lifetime::kWhileRecent));
    return group.leads() ? CollectFiles(session, group, draft, options.extra, manifest)
                         : WriteOwnFile(session, draft, options.extra);
  };
  KVTRAIN_ASSIGN(const CheckpointGroup::Results shares,
                 group.Exchange(write(), CheckpointGroup::Needs::kAll));
  return group
      .Exchange(group.leads() ? Complete(session, draft, shares, options.keep, manifest) : "",
                CheckpointGroup::Needs::kLeader)
      .status();
}

absl::Status SaveOnce(KVStore& kv, Session& session, const std::string& folder,
                      const SaveOptions& options) {
  absl::StatusOr<std::string> draft_name = RandomName();
  if (options.keep < 1) draft_name = Invalid("keep must be at least 1, not ", options.keep);
  KVTRAIN_ASSIGN(auto group, CheckpointGroup::Form(kv, "save", folder, draft_name));
  KVTRAIN_TRY(SetRestoredMarker(kv, session));
  const fs::path draft = DraftIn(group.folder(), group.first_results().at(group.leader()));
  absl::Status status = SaveInto(session, group, draft, options);
  // It may be what has filled the disk.
  std::error_code ignored;
  if (!status.ok() && group.leads()) fs::remove_all(draft, ignored);
  return status;
}

// The step of a worker that waits in a join. Its report is not waited for, since the join is.
absl::Status AnswerSaveRequest(Session& session, const std::string& draft) {
  const ProgressScope progress = session.member->TrackProgress();
  std::error_code ignored;
  const proto::Outcome outcome =
      ToOutcome(IsDraft(draft) && fs::is_directory(draft, ignored)
                    ? WriteOwnFile(session, draft, std::nullopt)
                    : Invalid("worker ", session.assignment.rank, ", which has joined, cannot see ",
                              draft, "; all hosts must share that folder"));
  return session.Detach([&](Catalog& catalog) -> Catalog::Prepared {
    return MakeControlRequest(catalog, proto::Request::REPORT_SAVE, draft, outcome);
  });
}

}  // namespace
}  // namespace checkpoint

// Nobody enters the job between two attempts, so each has fewer workers than the last.
absl::Status KVStore::save(const std::string& folder, const SaveOptions& options) {
  const ProgressScope progress = session_->member->TrackProgress();
  for (;;) {
    absl::Status status = checkpoint::SaveOnce(*this, *session_, folder, options);
    if (!checkpoint::IsLossOfWorker(status) || !session_->assignment.membership.restarts())
      return status;
  }
}

absl::Status KVStore::join(const BoundaryOptions& options) {
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> join,
                 SubmitBoundary(*session_, proto::Request::JOIN, options));
  std::optional<std::string> draft = "";
  while ((draft = session_->driver.AwaitSaveRequest(*join, *draft))) {
    if (!checkpoint::AnswerSaveRequest(*session_, *draft).ok()) break;
  }
  return session_->Wait(*join);
}

}  // namespace kvtrain

// KVStore::save. All workers write their files, and the lowest rank among them has the servers and
// the workers that have joined write theirs, and then publishes the checkpoint.
#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <sstream>
#include <thread>

#include "kvstore/blob/output_file.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/restored_marker.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/client/control_request.h"
#include "kvstore/client/save_request.h"
#include "kvstore/client/session.h"
#include "kvstore/job/folder_locks.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain {
namespace checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr auto kReceiptPoll = std::chrono::milliseconds(20);

// A worker that has joined cannot use the servers, so it leaves its outcome in this file.
fs::path ReceiptOf(const fs::path& draft, uint32_t rank) {
  return draft / absl::StrCat("receipt-", rank);
}

std::string TimeNow() {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &fields));
  return text.data();
}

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

absl::StatusOr<std::string> AwaitReceipt(Session& session, const CheckpointGroup& assembly,
                                         const fs::path& draft, uint32_t rank) {
  // The other workers give up on this one after the whole timeout.
  const auto patience = *session.catalog.options().timeout / 2;
  const Time start = Clock::now();
  while (Clock::now() - std::max(start, session.member->job_progress().any) < patience) {
    if (const std::ifstream file(ReceiptOf(draft, rank), std::ios::binary); file) {
      std::ostringstream text;
      text << file.rdbuf();
      return UnpackOutcome(text.str());
    }
    KVTRAIN_ASSIGN(const ControlResult roll,
                   RunControlRequest(session, proto::Request::REQUEST_SAVE, draft));
    if (std::ranges::count(roll.joined, rank) == 0) return assembly.Lost(rank);
    std::this_thread::sleep_for(kReceiptPoll);
  }
  return absl::DeadlineExceededError(absl::StrCat(
      "the save was given up, since worker ", rank, ", which has joined, wrote nothing to ",
      draft.string(), " within half of the timeout; all hosts must share that folder"));
}

// The leader's share: it adds the files of all who are not in the assembly.
absl::StatusOr<std::string> CollectFiles(Session& session, const CheckpointGroup& assembly,
                                         const fs::path& draft, const std::string& extra,
                                         Manifest& manifest) {
  KVTRAIN_TRY(StartDraft(draft));
  KVTRAIN_ASSIGN(const ControlResult roll,
                 RunControlRequest(session, proto::Request::REQUEST_SAVE, draft));
  KVTRAIN_ASSIGN(const ControlResult written,
                 RunControlRequest(session, proto::Request::USE_FILES,
                                   EncodeCheckpointOp(CheckpointOp::kWrite, draft)));
  for (const std::string& share : written.results) KVTRAIN_TRY(MergeShare(share, manifest));
  for (const uint32_t rank : roll.joined) {
    KVTRAIN_TRY(MergeShare(AwaitReceipt(session, assembly, draft, rank), manifest));
  }
  return WriteOwnFile(session, draft, extra);
}

absl::StatusOr<std::string> Complete(Session& session, const fs::path& draft,
                                     const CheckpointGroup::Words& shares, int keep,
                                     Manifest& manifest) {
  for (const auto& [rank, share] : shares) KVTRAIN_TRY(MergeShare(share, manifest));
  KVTRAIN_TRY(Publish(draft, manifest));
  if (const absl::Status pruned = Prune(draft.parent_path(), keep); !pruned.ok()) {
    session.catalog.options().on_warning(std::string(pruned.message()));
  }
  return "";
}

absl::Status SaveInto(Session& session, CheckpointGroup& assembly, const fs::path& draft,
                      const SaveOptions& options) {
  Manifest manifest{.created = TimeNow(),
                    .num_workers = static_cast<uint32_t>(session.assignment.workers())};
  const auto write = [&]() -> absl::StatusOr<std::string> {
    KVTRAIN_TRY(session.folder_locks.Take(draft.parent_path(), session.assignment.membership.job(),
                                          FolderLocks::Term::kWhileRecent));
    return assembly.leads() ? CollectFiles(session, assembly, draft, options.extra, manifest)
                            : WriteOwnFile(session, draft, options.extra);
  };
  KVTRAIN_ASSIGN(const CheckpointGroup::Words shares,
                 assembly.Exchange(write(), CheckpointGroup::Needs::kAll));
  return assembly
      .Exchange(assembly.leads() ? Complete(session, draft, shares, options.keep, manifest) : "",
                CheckpointGroup::Needs::kLeader)
      .status();
}

absl::Status SaveOnce(KVStore& kv, Session& session, const std::string& folder,
                      const SaveOptions& options) {
  absl::StatusOr<std::string> draft_name = RandomName();
  if (options.keep < 1) draft_name = Invalid("keep must be at least 1, not ", options.keep);
  KVTRAIN_ASSIGN(auto assembly, CheckpointGroup::Meet(kv, "save", folder, draft_name));
  KVTRAIN_TRY(SetRestoredMarker(kv, session));
  const fs::path draft = DraftIn(assembly.folder(), assembly.first_words().at(assembly.leader()));
  absl::Status status = SaveInto(session, assembly, draft, options);
  // It may be what has filled the disk.
  std::error_code ignored;
  if (!status.ok() && assembly.leads()) fs::remove_all(draft, ignored);
  return status;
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

void AnswerSaveRequest(Session& session, const std::string& save_request) {
  // One that is gone belongs to a save that is over.
  std::error_code ignored;
  if (!checkpoint::IsDraft(save_request) || !std::filesystem::is_directory(save_request, ignored))
    return;
  const ProgressScope progress = session.member->TrackProgress();
  const std::string outcome =
      checkpoint::PackOutcome(checkpoint::WriteOwnFile(session, save_request, std::nullopt));
  const absl::Status told = OutputFile::Replace(
      checkpoint::ReceiptOf(save_request, session.assignment.rank), {{std::string_view(outcome)}});
  if (!told.ok()) session.catalog.options().on_warning(std::string(told.message()));
}

}  // namespace kvtrain

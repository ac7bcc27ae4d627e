// KVStore::save, load and resume, and join, from which a worker takes part in the others' saves.
#include <thread>
#include <utility>

#include "kvstore/checkpoint/load.h"
#include "kvstore/checkpoint/save.h"
#include "kvstore/client/control_request.h"
#include "kvstore/client/session.h"

namespace kvtrain {
namespace {

// While one lives, the files that this thread reads and writes count as the job's progress.
class StoreParticipant final : public checkpoint::Participant {
 public:
  StoreParticipant(KVStore& kv, Session& session)
      : kv_(kv), session_(session), progress_(session.member->TrackProgress()) {}

  const Assignment& assignment() const override { return session_.assignment; }
  const Options& options() const override { return session_.catalog.options(); }
  Catalog& catalog() override { return session_.catalog; }
  std::unique_lock<std::mutex> LockCatalog() override { return session_.Lock(); }

  absl::Status Barrier(const BoundaryOptions& options) override { return kv_.barrier(options); }
  absl::StatusOr<KVStore::Gathered> AllGather(std::string_view tag,
                                              std::string_view bytes) override {
    return kv_.all_gather(tag, bytes);
  }
  absl::StatusOr<KVStore::Gathered> LastGather(std::string_view tag) override {
    return kv_.last_gather(tag);
  }
  absl::StatusOr<std::vector<proto::Reply>> RunControlRequest(proto::Request::Action action,
                                                              std::string task) override {
    return kvtrain::RunControlRequest(session_, action, std::move(task));
  }
  absl::Status ReportSave(const std::string& draft, const proto::Outcome& outcome) override {
    return session_.Detach([&](Catalog& catalog) -> Catalog::Prepared {
      return MakeControlRequest(catalog, proto::Request::REPORT_SAVE, draft, outcome);
    });
  }

  absl::Status LockFolder(const std::filesystem::path& folder) override {
    return session_.folder_locks.Take(folder, session_.assignment.membership.job(),
                                      FolderLocks::Lifetime::kWhileRecent);
  }
  void OnLoad() override { session_.driver.OnLoad(); }
  void OnRestored() override { session_.restored = true; }

  Time Now() const override { return Clock::now(); }
  Time LastProgress() const override { return session_.member->job_progress().any; }
  void Sleep(Duration duration) override { std::this_thread::sleep_for(duration); }

 private:
  KVStore& kv_;
  Session& session_;
  const ProgressScope progress_;
};

}  // namespace

absl::Status KVStore::save(const std::string& folder, const SaveOptions& options) {
  StoreParticipant self(*this, *session_);
  return checkpoint::Save(self, folder, options);
}

absl::StatusOr<std::string> KVStore::load(const std::string& folder, const LoadOptions& options) {
  StoreParticipant self(*this, *session_);
  return checkpoint::Load(self, folder, options);
}

absl::StatusOr<std::optional<std::string>> KVStore::resume(const std::string& folder) {
  std::unique_lock lock = session_->Lock();
  // Steps from the initial values, such as a warm-up, are no progress beyond the checkpoint.
  const bool has_progressed = session_->restored && session_->catalog.has_trained();
  lock.unlock();
  StoreParticipant self(*this, *session_);
  return checkpoint::Resume(self, folder, has_progressed);
}

absl::Status KVStore::join(const BoundaryOptions& options) {
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> join,
                 SubmitBoundary(*session_, proto::Request::JOIN, options));
  std::optional<std::string> draft = "";
  while ((draft = session_->driver.AwaitSaveRequest(*join, *draft))) {
    StoreParticipant self(*this, *session_);
    if (!checkpoint::AnswerSaveRequest(self, *draft).ok()) break;
  }
  return session_->Wait(*join);
}

}  // namespace kvtrain

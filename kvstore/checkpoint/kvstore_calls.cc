// KVStore's saves and loads, and join, from which a worker takes part in the others' saves.
#include <atomic>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/commit.h"
#include "kvstore/checkpoint/load.h"
#include "kvstore/checkpoint/save.h"
#include "kvstore/client/control_request.h"
#include "kvstore/client/session.h"

namespace kvtrain {

// What one worker knows of a background save.
struct BackgroundSave {
  std::optional<absl::Status> outcome() {
    const std::lock_guard lock(mutex);
    return known_outcome;
  }

  std::mutex mutex;
  std::optional<absl::Status> known_outcome;
  // The program has been told the outcome.
  std::atomic<bool> reported = false;
};

namespace {

// While one lives, the files that this thread reads and writes count as the job's progress.
class StoreParticipant final : public checkpoint::Participant {
 public:
  // Without `kv`, it can only follow a save that is under way.
  StoreParticipant(KVStore* kv, Session& session, bool is_background = false)
      : kv_(kv),
        session_(session),
        is_background_(is_background),
        progress_(session.member->TrackProgress()) {}

  const Assignment& assignment() const override { return session_.assignment; }
  const Options& options() const override { return session_.catalog.options(); }
  Catalog& catalog() override { return session_.catalog; }
  std::unique_lock<std::mutex> LockCatalog() override { return session_.Lock(); }

  absl::Status Barrier(const BoundaryOptions& options) override { return kv_->barrier(options); }
  absl::StatusOr<KVStore::Gathered> AllGather(std::string_view tag,
                                              std::string_view bytes) override {
    return kv_->all_gather(tag, bytes);
  }
  absl::StatusOr<KVStore::Gathered> LastGather(std::string_view tag) override {
    return kv_->last_gather(tag);
  }
  absl::StatusOr<std::vector<proto::Reply>> RunControlRequest(proto::Request::Action action,
                                                              std::string task) override {
    return kvtrain::RunControlRequest(session_, action, std::move(task));
  }

  // It takes no error that belongs to a push. In the background it also calls no check for
  // interrupts, and does not count as a wait that can time out.
  absl::StatusOr<std::vector<proto::Reply>> RunUnordered(proto::Request::Action action,
                                                         std::string task,
                                                         const proto::Outcome& outcome) override {
    const auto request = MakeControlRequest(session_.catalog, action, std::move(task), outcome);
    ClientDriver& driver = session_.driver;
    if (driver.Submit(request).ok() && !is_background_) driver.Abandon(*request);
    while (!driver.IsOver(*request)) std::this_thread::sleep_for(std::chrono::microseconds(200));
    KVTRAIN_TRY(is_background_ ? driver.failure() : session_.Report(driver.failure()));
    KVTRAIN_TRY(request->status);
    return std::move(request->control.replies);
  }

  void RunInBackground(std::function<void(Participant&)> work) override {
    session_.committer = std::jthread([&session = session_, work = std::move(work)] {
      StoreParticipant background(nullptr, session, /*is_background=*/true);
      work(background);
    });
  }
  bool is_background() const override { return is_background_; }

  void Abort(const absl::Status& cause) override {
    session_.member->End(cause);
    session_.driver.Stop(cause);
  }

  absl::Status LockFolder(const std::filesystem::path& folder) override {
    return session_.folder_locks.Take(folder, session_.assignment.membership.job(),
                                      FolderLocks::Lifetime::kWhileRecent);
  }
  void OnLoad() override { session_.driver.OnLoad(); }
  void OnRestored() override { session_.restored = true; }

  Time Now() const override { return Clock::now(); }
  Time LastProgress() const override { return session_.member->job_progress().any; }
  // An interruption ends the store, as in any other wait.
  void Sleep(Duration duration) override {
    std::this_thread::sleep_for(duration);
    if (is_background_ || !session_.check_interrupt) return;
    if (const absl::Status interruption = session_.check_interrupt(); !interruption.ok()) {
      Abort(interruption);
    }
  }

 private:
  KVStore* const kv_;
  Session& session_;
  const bool is_background_;
  const ProgressScope progress_;
};

// `latest` is what partition 0 has said. It still has this save, since no later one begins before
// every worker has waited for this one.
void NoteOutcome(const Session& session, const absl::StatusOr<proto::BackgroundSave>& latest,
                 BackgroundSave& save) {
  std::unique_lock lock(save.mutex);
  if (save.known_outcome || (latest.ok() && !latest->has_outcome())) return;
  if (!latest.ok()) {
    save.known_outcome = latest.status();
    return;
  }
  const absl::StatusOr<std::string> warning = checkpoint::FromOutcome(latest->outcome());
  save.known_outcome = warning.ok() ? absl::OkStatus() : checkpoint::MarkedUsable(warning.status());
  lock.unlock();
  if (latest->leader() == session.assignment.rank && warning.ok() && !warning->empty()) {
    session.catalog.options().on_warning(*warning);
  }
}

absl::Status AwaitOutcome(Session& session, BackgroundSave& save) {
  if (!save.outcome()) {
    StoreParticipant self(nullptr, session);
    NoteOutcome(session, checkpoint::AwaitBackgroundSave(self), save);
  }
  return save.outcome().value_or(absl::OkStatus());
}

std::shared_ptr<BackgroundSave> LastSaveOf(Session& session) {
  const std::lock_guard lock(session.last_save_mutex);
  return session.last_save;
}

// For a call that comes after a background save. A failure that nobody has asked for is a warning.
void FinishLastSave(Session& session) {
  const std::shared_ptr<BackgroundSave> save = LastSaveOf(session);
  if (!save) return;
  const absl::Status outcome = AwaitOutcome(session, *save);
  if (!checkpoint::LeftStoreUsable(outcome) || save->reported.exchange(true)) return;
  session.catalog.options().on_warning(
      absl::StrCat("a checkpoint was not saved: ", outcome.message()));
}

}  // namespace

absl::Status SaveFuture::wait() {
  if (!save_) return absl::OkStatus();
  absl::Status outcome = AwaitOutcome(*session_, *save_);
  save_->reported = true;
  return outcome;
}

bool SaveFuture::done() const {
  if (!save_ || save_->outcome()) return true;
  StoreParticipant self(nullptr, *session_);
  NoteOutcome(*session_, checkpoint::LookAtBackgroundSave(self), *save_);
  return save_->outcome().has_value();
}

absl::Status KVStore::save(const std::string& folder, const SaveOptions& options) {
  FinishLastSave(*session_);
  StoreParticipant self(this, *session_);
  return checkpoint::Save(self, folder, options);
}

absl::StatusOr<SaveFuture> KVStore::save_async(const std::string& folder,
                                               const SaveOptions& options) {
  FinishLastSave(*session_);
  StoreParticipant self(this, *session_);
  KVTRAIN_TRY(checkpoint::SaveInBackground(self, folder, options));
  std::unique_lock lock(session_->last_save_mutex);
  session_->last_save = std::make_shared<BackgroundSave>();
  lock.unlock();
  return last_save();
}

SaveFuture KVStore::last_save() {
  SaveFuture future;
  future.session_ = session_;
  future.save_ = LastSaveOf(*session_);
  return future;
}

absl::Status KVStore::FinishSaving() {
  const std::shared_ptr<BackgroundSave> save = LastSaveOf(*session_);
  if (!save) return absl::OkStatus();
  const absl::Status outcome = AwaitOutcome(*session_, *save);
  if (save->reported.exchange(true)) return absl::OkStatus();
  return Within("the last checkpoint was not saved", outcome);
}

absl::StatusOr<std::string> KVStore::load(const std::string& folder, const LoadOptions& options) {
  FinishLastSave(*session_);
  StoreParticipant self(this, *session_);
  return checkpoint::Load(self, folder, options);
}

absl::StatusOr<std::optional<std::string>> KVStore::resume(const std::string& folder) {
  FinishLastSave(*session_);
  std::unique_lock lock = session_->Lock();
  // Steps from the initial values, such as a warm-up, are no progress beyond the checkpoint.
  const bool has_progressed = session_->restored && session_->catalog.has_trained();
  lock.unlock();
  StoreParticipant self(this, *session_);
  return checkpoint::Resume(self, folder, has_progressed);
}

absl::Status KVStore::join(const BoundaryOptions& options) {
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> join,
                 SubmitBoundary(*session_, proto::Request::JOIN, options));
  std::optional<std::string> draft = "";
  while ((draft = session_->driver.AwaitSaveRequest(*join, *draft))) {
    FinishLastSave(*session_);
    StoreParticipant self(this, *session_);
    if (!checkpoint::AnswerSaveRequest(self, *draft).ok()) break;
  }
  return session_->Wait(*join);
}

}  // namespace kvtrain

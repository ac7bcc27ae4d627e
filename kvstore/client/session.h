#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/client/catalog.h"
#include "kvstore/client/client_driver.h"
#include "kvstore/client/encode_queue.h"
#include "kvstore/job/folder_locks.h"
#include "kvstore/kvstore.h"

namespace kvtrain {

// A worker's connection to a job. A store, its tables and its futures share it.
struct Session : std::enable_shared_from_this<Session> {
  Session(std::string_view store_type, proto::KeySpec::Mode mode, const Options& options,
          std::unique_ptr<Member> started, const Assignment& given)
      : type(store_type),
        assignment(given),
        network(options.network),
        check_interrupt(options.check_interrupt),
        member(std::move(started)),
        catalog(mode, options, assignment),
        driver(options, *member, assignment),
        encodes(driver, *member, check_interrupt) {}

  static absl::Status Closed() { return absl::FailedPreconditionError("the store is closed"); }

  // The thread that has the mutex may be in a long wait, so this one must be interruptible too.
  std::unique_lock<std::mutex> Lock() {
    while (check_interrupt) {
      if (std::unique_lock lock(mutex, std::try_to_lock); lock) return lock;
      if (const absl::Status interruption = check_interrupt(); !interruption.ok()) {
        member->End(interruption);
        driver.Stop(interruption);
        break;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return std::unique_lock(mutex);
  }

  // A key that has been declared lives as long as the session, and any thread may read its layout.
  absl::StatusOr<Key*> FindKey(std::string_view name) {
    const std::unique_lock lock = Lock();
    return catalog.FindKey(name);
  }

  // Passes on a status that the caller will see, and notes if it is the job's failure.
  absl::Status Report(absl::Status outcome) {
    if (!outcome.ok() && !driver.failure().ok()) reported_failure = true;
    return outcome;
  }

  absl::Status Wait(const Operation& operation) {
    encodes.Launch();
    return Report(driver.Wait(operation));
  }

  // Needs the mutex.
  void NoteEncoded() {
    for (const auto& [key, codec, counts] : encodes.TakeEncoded()) {
      catalog.NoteEncoded(*key, codec, counts);
    }
  }

  // Ends a call, once the mutex is free again. Outside a CallGroup its inputs must have been read.
  absl::Status EndCall(const Operation& operation) {
    if (grouping == this && operation.key != nullptr && !encodes.IsCrowded()) {
      return absl::OkStatus();
    }
    return encodes.Drain() ? Report(driver.failure()) : absl::OkStatus();
  }

  // Needs the mutex. See Catalog::Announce.
  absl::Status Announce(bool only_first) {
    for (const std::shared_ptr<Operation>& announcement : catalog.Announce(only_first)) {
      KVTRAIN_TRY(Report(encodes.Submit(announcement)));
    }
    return absl::OkStatus();
  }

  // Needs the mutex.
  absl::Status CheckOpen() {
    KVTRAIN_TRY(Report(driver.failure()));
    return left ? Closed() : absl::OkStatus();
  }

  // Needs the mutex. First waits for the calls that reach the same tables through other keys.
  absl::Status SubmitInOrder(const std::shared_ptr<Operation>& operation) {
    for (const std::shared_ptr<Operation>& earlier : catalog.table_order().Note(operation)) {
      if (driver.IsOver(*earlier)) continue;
      encodes.Launch();
      driver.Abandon(*earlier);
    }
    return Report(encodes.Submit(operation));
  }

  // Submits the operation that prepare(catalog) returns.
  template <typename Prepare>
  Catalog::Prepared Submit(Prepare prepare, bool detached = false) {
    std::unique_lock lock = Lock();
    KVTRAIN_TRY(CheckOpen());
    NoteEncoded();
    KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation, prepare(catalog));
    left = operation->action == proto::Request::LEAVE;
    operation->detached = detached;
    KVTRAIN_TRY(SubmitInOrder(operation));
    lock.unlock();
    KVTRAIN_TRY(EndCall(*operation));
    return operation;
  }

  // Submits it, and waits until it is done.
  template <typename Prepare>
  Catalog::Prepared Run(Prepare prepare) {
    KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation, Submit(prepare));
    KVTRAIN_TRY(Wait(*operation));
    return operation;
  }

  template <typename Prepare>
  absl::Status Detach(Prepare prepare) {
    return Submit(prepare, /*detached=*/true).status();
  }

  template <typename Prepare>
  Future Start(Prepare prepare) {
    Catalog::Prepared operation = Submit(prepare);
    Future future;
    future.status_ = operation.status();
    if (operation.ok()) {
      future.session_ = shared_from_this();
      future.operation_ = *std::move(operation);
    }
    return future;
  }

  const std::string type;
  const Assignment assignment;
  const std::shared_ptr<Network> network;
  const InterruptCheck check_interrupt;
  const std::unique_ptr<Member> member;

  // Guards the catalog, and keeps operations in the order in which they were encoded.
  std::mutex mutex;
  Catalog catalog;
  // close() has begun. Other threads may still call while it waits.
  bool left = false;
  // This worker has taken part in a save, a load or a resume.
  std::atomic<bool> restored = false;
  // A call has returned the error that ended the job, or has ended it.
  std::atomic<bool> reported_failure = false;

  FolderLocks folder_locks;
  ClientDriver driver;
  EncodeQueue encodes;

  std::mutex last_save_mutex;
  // This worker's latest save_async.
  std::shared_ptr<BackgroundSave> last_save;
  // Commits a background save that this worker leads. It uses the members above, and ends soon
  // after the driver has stopped.
  std::jthread committer;
  // The session of this thread's innermost CallGroup.
  static inline thread_local const Session* grouping = nullptr;
};

}  // namespace kvtrain

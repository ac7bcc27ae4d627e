#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/client/catalog.h"
#include "kvstore/client/client_driver.h"
#include "kvstore/kvstore.h"

namespace kvtrain {

// One worker's stay in a job. A store, its tables and its futures share it.
struct Session : std::enable_shared_from_this<Session> {
  Session(std::string_view store_type, proto::KeySpec::Mode mode, const Options& options,
          std::unique_ptr<Member> started, const Assignment& given)
      : type(store_type),
        assignment(given),
        network(options.network),
        check_interrupt(options.check_interrupt),
        member(std::move(started)),
        catalog(mode, options, assignment),
        driver(options, *member, assignment) {}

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

  // Needs the mutex.
  absl::Status CheckOpen() {
    KVTRAIN_TRY(driver.failure());
    return left ? Closed() : absl::OkStatus();
  }

  // Submits the operation that prepare(catalog) returns.
  template <typename Prepare>
  Catalog::Prepared Submit(Prepare prepare, bool detached = false) {
    const std::unique_lock lock = Lock();
    KVTRAIN_TRY(CheckOpen());
    KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation, prepare(catalog));
    left = operation->action == proto::Request::LEAVE;
    operation->detached = detached;
    KVTRAIN_TRY(driver.Submit(operation));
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
  // Other threads may call while close() still waits.
  bool left = false;

  ClientDriver driver;
};

}  // namespace kvtrain

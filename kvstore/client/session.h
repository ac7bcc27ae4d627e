#pragma once

#include <memory>
#include <mutex>
#include <string>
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
        member(std::move(started)),
        catalog(mode, options, assignment),
        driver(*network, *member, assignment, options.byte_budget, *options.timeout) {}

  // Submits the operation that prepare(catalog) returns.
  template <typename Prepare>
  Catalog::Prepared Submit(Prepare prepare, bool detached = false) {
    const std::lock_guard lock(mutex);
    KVTRAIN_TRY(driver.failure());
    KVTRAIN_ASSIGN(std::shared_ptr<Operation> operation, prepare(catalog));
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
  const std::unique_ptr<Member> member;

  // Guards the catalog, and keeps operations in the order in which they were encoded.
  std::mutex mutex;
  Catalog catalog;

  ClientDriver driver;
};

}  // namespace kvtrain

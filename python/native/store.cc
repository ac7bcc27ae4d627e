#include "python/native/store.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "python/native/caller_streams.h"

namespace kvtrain::python {

bool Transfer::done() const { return std::ranges::all_of(futures, &Future::done); }

Store::Store(const std::string& type, Options options) : process_(getpid()), seed_(options.seed) {
  options.on_warning = LogWarning;
  options.check_interrupt = RunSignalHandlers;
  Call([&]() -> absl::Status {
    const bool local = type == "local";
    if (local) {
      KVTRAIN_ASSIGN(const Environment environment, ReadEnvironment());
      KVTRAIN_ASSIGN(owned_->cluster,
                     EmbeddedCluster::Start({.workers = 1, .servers = 1}, environment.timeout));
      options = owned_->cluster->ForWorker(0, options);
    }
    KVTRAIN_ASSIGN(owned_->kv, create(local ? "dist_sync" : type, options));
    return absl::OkStatus();
  });
}

Store::~Store() {
  if (forked()) {
    std::ignore = owned_.release();
    return;
  }
  // A destructor has no caller to pass an interrupt to, and must keep an exception in flight.
  const nb::error_scope in_flight;
  WithoutGil([this] {
    owned_->kv.reset();
    owned_->cluster.reset();
  });
}

bool Store::forked() const { return getpid() != process_; }

KVStore& Store::kv() const {
  if (forked()) {
    Raise(absl::FailedPreconditionError(
        "a store cannot be used in a process that was forked from the one that created it"));
  }
  return *owned_->kv;
}

void Store::Adopt(std::unique_ptr<Transfer> transfer) {
  if (forked()) {
    std::ignore = transfer.release();
    return;
  }
  // Freeing an array can run Python code, which may come back here.
  std::vector<std::unique_ptr<Transfer>> transfers = std::exchange(owned_->orphans, {});
  transfers.push_back(std::move(transfer));
  for (std::unique_ptr<Transfer>& each : transfers) {
    if (!each->done()) owned_->orphans.push_back(std::move(each));
  }
}

Pending::Pending(std::shared_ptr<Store> store)
    : store_(std::move(store)), transfer_(std::make_unique<Transfer>()) {}

Pending::Pending(std::shared_ptr<Store> store, Array out, absl::FunctionRef<Future(Tensor)> start)
    : Pending(std::move(store)) {
  Array& kept = transfer_->outs.emplace_back(std::move(out));
  Call([&] { return transfer_->futures.emplace_back(start(kept.Output())).refusal(); });
}

Pending::~Pending() {
  if (!completed_) store_->Adopt(std::move(transfer_));
}

void Pending::Wait(bool blocks) {
  store_->kv();
  if (completed_) return;
  Call([&] {
    absl::Status status;
    for (Future& future : transfer_->futures) {
      if (status.ok()) status = future.wait_for_reply();
    }
    // Even after an error, since the outputs may then be freed.
    CallerStreams streams;
    for (const Array& out : transfer_->outs) streams.Add(out);
    status.Update(streams.Leave(blocks));
    KVTRAIN_TRY(status);
    for (Array& out : transfer_->outs) out.CompleteOutput();
    completed_ = true;
    return absl::OkStatus();
  });
}

bool Pending::Done() {
  store_->kv();
  return transfer_->done();
}

}  // namespace kvtrain::python

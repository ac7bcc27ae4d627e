#include "kvstore/collection.h"

#include <utility>

#include "kvstore/client/collection_client.h"
#include "kvstore/client/session.h"

namespace kvtrain {
namespace {

// Submits the push that prepare(catalog) returns and, in the same message, the pulls of what its
// round changes of the prefetched rows.
template <typename Prepare>
absl::Status PushAndRefresh(Session& session, CollectionClient& client, Prepare prepare) {
  const std::unique_lock lock = session.Lock();
  KVTRAIN_TRY(session.CheckOpen());
  KVTRAIN_ASSIGN(std::shared_ptr<Operation> next, prepare(session.catalog));
  next->detached = true;
  session.driver.Hold();
  absl::Status status;
  for (; next && status.ok(); next = client.NextRefresh()) status = session.SubmitInOrder(next);
  session.driver.Release();
  return status;
}

// Submits the pull that prepare() returns, unless that is null.
template <typename Prepare>
Catalog::Prepared SubmitFetch(Session& session, CollectionClient& client, Prepare prepare) {
  const std::unique_lock lock = session.Lock();
  KVTRAIN_TRY(session.CheckOpen());
  KVTRAIN_TRY(client.FollowTables());
  std::shared_ptr<Operation> fetch = prepare();
  if (fetch) KVTRAIN_TRY(session.SubmitInOrder(fetch));
  return fetch;
}

}  // namespace

absl::StatusOr<Collection> KVStore::collection(const Keys& tables) {
  KVTRAIN_TRY(
      session_->Run([&](Catalog& catalog) { return catalog.DeclareCollection(tables); }).status());
  std::unique_lock lock = session_->Lock();
  KVTRAIN_ASSIGN(CollectionClient* const client, session_->catalog.OpenCollection(tables));
  KVTRAIN_TRY(session_->Announce(/*only_first=*/true));
  Keys pushed_to;
  for (const std::string& name : tables) {
    if (tables.size() > 1 && (*session_->catalog.FindKey(name))->row_pushes > 0) {
      pushed_to.push_back(name);
    }
  }
  lock.unlock();
  // TableOrder has not seen those pushes, and any pull waits for them.
  for (const std::string& name : pushed_to) KVTRAIN_TRY(Table(session_, name).size().status());
  return Collection(session_, *client);
}

Collection::Collection(std::shared_ptr<Session> session, CollectionClient& client)
    : session_(std::move(session)), client_(&client) {}

absl::StatusOr<std::shared_ptr<Lookup>> Collection::plan(std::span<const FeatureIds> features) {
  std::unique_lock lock = session_->Lock();
  std::shared_ptr<RoutedLookup> lookup = client_->TakeLookup();
  lock.unlock();
  KVTRAIN_TRY(lookup->Plan(features));
  return std::shared_ptr<Lookup>(std::move(lookup));
}

absl::Status Collection::prefetch(const std::shared_ptr<Lookup>& lookup,
                                  const LookupOptions& options) {
  KVTRAIN_TRY(client_->CheckOwns(lookup.get()));
  auto& routed = static_cast<RoutedLookup&>(*lookup);
  return SubmitFetch(*session_, *client_, [&] { return client_->Prefetch(routed, options); })
      .status();
}

absl::Status Collection::pull(const std::shared_ptr<Lookup>& lookup, const LookupOptions& options) {
  KVTRAIN_TRY(client_->CheckOwns(lookup.get()));
  auto& routed = static_cast<RoutedLookup&>(*lookup);
  // Once this is done, no other thread's push starts a pull of the lookup.
  std::unique_lock lock = session_->Lock();
  client_->StopRefreshing(routed);
  lock.unlock();
  absl::Status status;
  for (size_t i = 0; i < routed.fetch_count(); ++i) status.Update(session_->Wait(routed.fetch(i)));
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> last, SubmitFetch(*session_, *client_, [&] {
                   return client_->Complete(routed, options);
                 }));
  if (last) status.Update(session_->Wait(*last));
  return status;
}

absl::Status Collection::push(const Lookup& lookup, std::span<const float> gradient,
                              const PushOptions& options) {
  return PushAndRefresh(*session_, *client_, [&](Catalog& catalog) {
    return catalog.PushCollection(*client_, &lookup, gradient, options);
  });
}

absl::Status Collection::push(std::nullopt_t /*no_gradient*/, const PushOptions& options) {
  return PushAndRefresh(*session_, *client_, [&](Catalog& catalog) {
    return catalog.PushCollection(*client_, nullptr, {}, options);
  });
}

absl::Status Collection::stage(const Lookup& lookup, std::span<const float> gradient,
                               int priority) {
  return session_->Detach([&](Catalog& catalog) -> Catalog::Prepared {
    KVTRAIN_ASSIGN(std::shared_ptr<Operation> push,
                   catalog.PushCollection(*client_, &lookup, gradient, {.priority = priority}));
    client_->key().staged = push->push->codec;
    push->action = proto::Request::STAGE;
    push->push.reset();
    return push;
  });
}

absl::Status Collection::push_staged(const PushOptions& options, double scale) {
  return PushAndRefresh(*session_, *client_, [&](Catalog& catalog) -> Catalog::Prepared {
    KVTRAIN_TRY(client_->FollowTables());
    return catalog.PushStaged(client_->key().layout.name(), options, scale, std::nullopt);
  });
}

Future Collection::measure_staged(double& squared_norm, const PushOptions& options, double scale) {
  return session_->Start([&](Catalog& catalog) -> Catalog::Prepared {
    KVTRAIN_TRY(client_->FollowTables());
    return catalog.MeasureStaged(client_->key().layout.name(), options, scale, squared_norm);
  });
}

}  // namespace kvtrain

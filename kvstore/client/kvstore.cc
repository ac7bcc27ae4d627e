#include "kvstore/kvstore.h"

#include <exception>
#include <utility>

#include "kvstore/base/exit_status.h"
#include "kvstore/client/control_request.h"
#include "kvstore/client/row_operation.h"
#include "kvstore/client/session.h"
#include "kvstore/client/tensor_access.h"
#include "kvstore/job/complete_options.h"

namespace kvtrain {
namespace {

using proto::Request;

absl::StatusOr<proto::KeySpec::Mode> ModeOf(std::string_view type) {
  if (type == "dist_sync" || type == "dist_device_sync") return proto::KeySpec::SYNC;
  if (type == "dist_async") return proto::KeySpec::ASYNC;
  if (type == "dist_ssp") return proto::KeySpec::SSP;
  return Invalid("unknown store type ", Quoted(type), "; use dist_sync, dist_async or dist_ssp");
}

// The lock is held throughout, so that no other call sees a key that may yet be forgotten. Neither
// operation waits for other workers.
template <typename Claim>
absl::Status Declare(Session& session, std::string_view name, ConstTensor value, bool replace,
                     Claim claim) {
  const std::unique_lock lock = session.Lock();
  KVTRAIN_TRY(session.CheckOpen());
  const auto run = [&](const Catalog::Prepared& operation) {
    KVTRAIN_TRY(operation.status());
    KVTRAIN_TRY(session.Report(session.encodes.Submit(*operation)));
    return session.Wait(**operation);
  };
  absl::Status status = run(claim(session.catalog));
  if (status.ok()) status = run(session.catalog.Init(name, value, replace));
  if (status.ok()) return session.Announce(/*only_first=*/true);
  session.catalog.Forget(name);
  return status;
}

absl::Status RunBoundary(Session& session, Request::Action action,
                         const BoundaryOptions& options = {}) {
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> operation,
                 SubmitBoundary(session, action, options));
  return session.Wait(*operation);
}

absl::StatusOr<std::shared_ptr<RowOperation>> RunPullAllRows(Session& session,
                                                             const std::string& name,
                                                             proto::Pull::Subject subject) {
  KVTRAIN_ASSIGN(const std::shared_ptr<Operation> operation,
                 session.Run([&](Catalog& catalog) { return catalog.PullAllRows(name, subject); }));
  return std::static_pointer_cast<RowOperation>(operation);
}

}  // namespace

absl::StatusOr<std::unique_ptr<KVStore>> create(std::string_view type, Options options) {
  KVTRAIN_ASSIGN(const proto::KeySpec::Mode mode, ModeOf(type));
  KVTRAIN_TRY(CompleteOptions(options));
  auto member = std::make_unique<Member>(
      *options.network, MemberConfig{DescribeSelf(proto::ROLE_WORKER, options.rank),
                                     static_cast<uint32_t>(options.num_workers.value_or(0)),
                                     options.scheduler, *options.timeout});
  KVTRAIN_ASSIGN(const Assignment assignment,
                 member->AwaitStart(options.on_warning, options.check_interrupt));
  return std::unique_ptr<KVStore>(
      new KVStore(std::make_shared<Session>(type, mode, options, std::move(member), assignment)));
}

Future& Future::operator=(Future&& other) noexcept {
  Abandon();
  session_ = std::move(other.session_);
  operation_ = std::move(other.operation_);
  status_ = std::move(other.status_);
  return *this;
}

Future::~Future() { Abandon(); }

void Future::Abandon() {
  if (!operation_) return;
  session_->encodes.Launch();
  session_->driver.Abandon(*operation_);
  DeviceOrHost(operation_->output_device).Synchronize();
}

absl::Status Future::wait() {
  Device* const device = operation_ ? operation_->output_device : nullptr;
  wait_for_reply().IgnoreError();
  DeviceOrHost(device).Synchronize();
  status_.Update(CheckDevice(device));
  return status_;
}

absl::Status Future::wait_for_reply() {
  if (operation_) {
    status_ = session_->Wait(*operation_);
    if (status_.ok() && operation_->frees_payload) operation_->payload = {};
    operation_.reset();
    session_.reset();
  }
  return status_;
}

bool Future::done() const { return !operation_ || session_->driver.IsOver(*operation_); }

Table::Table(std::shared_ptr<Session> session, std::string_view name)
    : session_(std::move(session)), name_(name) {}

absl::Status Table::pull(std::span<const uint64_t> ids, Tensor out, bool create,
                         const PullOptions& options) {
  return pull_async(ids, out, create, options).wait();
}

Future Table::pull_async(std::span<const uint64_t> ids, Tensor out, bool create,
                         const PullOptions& options) {
  return session_->Start(
      [&](Catalog& catalog) { return catalog.PullRows(name_, ids, out, options, create); });
}

absl::Status Table::push(std::span<const uint64_t> ids, ConstTensor gradients,
                         const PushOptions& options) {
  return session_->Detach([&](Catalog& catalog) {
    return catalog.PushRows(name_, RowSparse{ids, gradients}, options);
  });
}

absl::StatusOr<uint64_t> Table::size() {
  KVTRAIN_ASSIGN(const auto pull, RunPullAllRows(*session_, name_, proto::Pull::ROW_COUNT));
  return pull->row_count();
}

absl::StatusOr<TableContents> Table::contents() {
  KVTRAIN_ASSIGN(const auto pull, RunPullAllRows(*session_, name_, proto::Pull::ALL_ROWS));
  return pull->TakeContents();
}

KVStore::KVStore(std::shared_ptr<Session> session)
    : session_(std::move(session)), exceptions_at_start_(std::uncaught_exceptions()) {}

KVStore::~KVStore() {
  if (std::uncaught_exceptions() > exceptions_at_start_) {
    abort(absl::AbortedError("it threw an exception"));
    return;
  }
  const bool reported = session_->reported_failure;
  const absl::Status closed = close();
  if (closed.ok() || reported || stats().pushes == 0) return;
  session_->catalog.options().on_warning(
      absl::StrCat("the store could not be closed: ", closed.message()));
  FailExitStatus();
}

int KVStore::rank() const { return static_cast<int>(session_->assignment.rank); }

int KVStore::num_workers() const { return static_cast<int>(session_->assignment.workers()); }

WorkerCounts KVStore::worker_counts() const {
  const proto::Membership& job = session_->assignment.membership;
  const auto or_all = [&](uint32_t count) {
    return count != 0 ? static_cast<int>(count) : num_workers();
  };
  return {.starting = or_all(job.starting_workers()),
          .min = or_all(job.min_workers()),
          .elastic = job.starting_workers() != 0,
          .restarts = job.restarts()};
}

bool KVStore::restarted() const { return session_->assignment.is_late(); }

const std::string& KVStore::type() const { return session_->type; }

absl::Status KVStore::set_optimizer(const optim::Optimizer& optimizer, const Keys& keys) {
  const std::unique_lock lock = session_->Lock();
  KVTRAIN_TRY(session_->catalog.SetOptimizer(optimizer, keys));
  return session_->Announce(/*only_first=*/true);
}

absl::Status KVStore::set_learning_rate(double lr, const Keys& keys) {
  const std::unique_lock lock = session_->Lock();
  return session_->catalog.SetLearningRate(lr, keys);
}

absl::Status KVStore::set_gradient_compression(const Compression& compression, const Keys& keys) {
  const std::unique_lock lock = session_->Lock();
  return session_->catalog.SetCompression(compression, keys);
}

absl::Status KVStore::drop_residuals(const Keys& keys) {
  const std::unique_lock lock = session_->Lock();
  return session_->catalog.DropResiduals(keys);
}

absl::Status KVStore::init(std::string_view key, ConstTensor value, const InitOptions& options) {
  return Declare(*session_, key, value, options.replace,
                 [&](Catalog& catalog) { return catalog.ClaimKey(key, value, options); });
}

absl::Status KVStore::broadcast(std::string_view key, ConstTensor value, Tensor out,
                                const InitOptions& options) {
  KVTRAIN_TRY(init(key, value, options));
  return pull(key, out);
}

absl::StatusOr<Table> KVStore::table(std::string_view name, const TableOptions& options) {
  KVTRAIN_TRY(Declare(*session_, name, {}, /*replace=*/false,
                      [&](Catalog& catalog) { return catalog.ClaimTable(name, options); }));
  return Table(session_, name);
}

absl::Status KVStore::push(std::string_view key, std::optional<ConstTensor> gradient,
                           const PushOptions& options) {
  return session_->Detach([&](Catalog& catalog) { return catalog.Push(key, gradient, options); });
}

absl::Status KVStore::push(std::string_view key, const RowSparse& gradient,
                           const PushOptions& options) {
  return session_->Detach(
      [&](Catalog& catalog) { return catalog.PushRows(key, gradient, options); });
}

absl::Status KVStore::pull(std::string_view key, Tensor out, const PullOptions& options) {
  return pull_async(key, out, options).wait();
}

Future KVStore::pull_async(std::string_view key, Tensor out, const PullOptions& options) {
  return session_->Start([&](Catalog& catalog) { return catalog.Pull(key, out, options); });
}

absl::Status KVStore::row_sparse_pull(std::string_view key, std::span<const uint64_t> row_ids,
                                      Tensor out, const PullOptions& options) {
  return row_sparse_pull_async(key, row_ids, out, options).wait();
}

Future KVStore::row_sparse_pull_async(std::string_view key, std::span<const uint64_t> row_ids,
                                      Tensor out, const PullOptions& options) {
  return session_->Start([&](Catalog& catalog) {
    return catalog.PullRows(key, row_ids, out, options, /*create=*/true);
  });
}

absl::Status KVStore::pushpull(std::string_view key, std::optional<ConstTensor> gradient,
                               Tensor out, const PushOptions& options) {
  return pushpull_async(key, gradient, out, options).wait();
}

Future KVStore::pushpull_async(std::string_view key, std::optional<ConstTensor> gradient,
                               Tensor out, const PushOptions& options) {
  return session_->Start([&](Catalog& catalog) -> Catalog::Prepared {
    KVTRAIN_ASSIGN(std::shared_ptr<Operation> push, catalog.Push(key, gradient, options, out));
    if (push->pull) return push;
    // A frame of rows cannot also hold the ids to pull, so the pull follows on its own.
    KVTRAIN_ASSIGN(std::shared_ptr<Operation> pull,
                   catalog.Pull(key, out, {.priority = options.priority}));
    push->detached = true;
    KVTRAIN_TRY(session_->encodes.Submit(push));
    return pull;
  });
}

absl::Status KVStore::stage(std::string_view key, ConstTensor gradient, int priority) {
  return session_->Detach([&](Catalog& catalog) { return catalog.Stage(key, gradient, priority); });
}

absl::Status KVStore::stage(std::string_view key, const RowSparse& gradient, int priority) {
  return session_->Detach([&](Catalog& catalog) { return catalog.Stage(key, gradient, priority); });
}

absl::Status KVStore::push_staged(std::string_view key, const PushOptions& options, double scale) {
  return session_->Detach(
      [&](Catalog& catalog) { return catalog.PushStaged(key, options, scale, std::nullopt); });
}

Future KVStore::measure_staged(std::string_view key, double& squared_norm,
                               const PushOptions& options, double scale) {
  return session_->Start(
      [&](Catalog& catalog) { return catalog.MeasureStaged(key, options, scale, squared_norm); });
}

Future KVStore::pushpull_staged(std::string_view key, Tensor out, const PushOptions& options,
                                double scale) {
  return session_->Start(
      [&](Catalog& catalog) { return catalog.PushStaged(key, options, scale, out); });
}

CallGroup::CallGroup(std::shared_ptr<Session> session)
    : session_(std::move(session)), outer_(std::exchange(Session::grouping, session_.get())) {
  session_->driver.Hold();
}

CallGroup::~CallGroup() {
  Session::grouping = outer_;
  session_->encodes.Launch();
  session_->driver.Release();
}

CallGroup KVStore::group_calls() { return CallGroup(session_); }

absl::Status KVStore::barrier(const BoundaryOptions& options) {
  return RunBoundary(*session_, Request::BARRIER, options);
}

absl::Status KVStore::lock_folder(const std::string& folder) {
  return session_->folder_locks.Take(folder, session_->assignment.membership.job(),
                                     FolderLocks::Lifetime::kUntilReleased);
}

void KVStore::unlock_folder(const std::string& folder) { session_->folder_locks.Release(folder); }

void KVStore::report_progress() { session_->member->ReportProgress(); }

Stats KVStore::stats() const {
  const std::unique_lock lock = session_->Lock();
  session_->NoteEncoded();
  Stats stats = session_->driver.stats();
  stats.nonfinite_blocks = session_->catalog.nonfinite_blocks();
  return stats;
}

absl::Status KVStore::close() {
  const absl::Status saved = FinishSaving();
  absl::Status status = RunBoundary(*session_, Request::LEAVE);
  if (status == Session::Closed()) return absl::OkStatus();
  session_->driver.Stop(Session::Closed());
  session_->member->End(status);
  status.Update(session_->member->AwaitOutcome(session_->check_interrupt));
  session_->folder_locks.Clear();
  status.Update(saved);
  return session_->Report(status);
}

absl::Status KVStore::withdraw() {
  absl::Status status = FinishSaving();
  session_->driver.Stop(Session::Closed());
  session_->member->Leave(/*ends=*/true);
  status.Update(session_->member->AwaitOutcome(session_->check_interrupt));
  session_->folder_locks.Clear();
  return session_->Report(status);
}

void KVStore::abort(const absl::Status& cause) {
  const absl::Status failure = cause.ok() ? absl::AbortedError("it was aborted") : cause;
  session_->reported_failure = true;
  session_->driver.Stop(failure);
  session_->member->End(failure);
  session_->member->AwaitOutcome(session_->check_interrupt).IgnoreError();
  session_->folder_locks.Clear();
}

}  // namespace kvtrain

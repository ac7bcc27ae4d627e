#include "tests/sim/blocking_worker.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/save.h"
#include "kvstore/client/control_request.h"
#include "kvstore/client/gather_operation.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {

using proto::Request;

BlockingWorker::BlockingWorker(World& world, size_t number, size_t rank, const Workload& workload)
    : WorkerProcess(world, number, rank, workload), thread_([this] {
        workload_.program(*this);
        const std::shared_ptr<Operation> leave = SubmitBoundary(Request::LEAVE);
        Await([&] { return leave->done; });
        Require(leave->status);
        member_.End(absl::OkStatus(), world_.now);
      }) {}

void BlockingWorker::OnStart(const Assignment& assignment) {
  assignment_ = assignment;
  assignment_.membership.set_restarts(workload_.retries_saves);
}

void BlockingWorker::MakeCalls() {
  if (!ready_ || world_.now < next_call_ || !ready_()) return;
  ready_ = nullptr;
  thread_.Resume();
  if (workload_.after_calls) workload_.after_calls();
}

Time BlockingWorker::OnCompleted(const std::vector<std::shared_ptr<Operation>>& operations) {
  for (const std::shared_ptr<Operation>& operation : operations) {
    operation->done = true;
    EXPECT_TRUE(!operation->detached || operation->status.ok()) << operation->status;
  }
  return ready_ && ready_() ? next_call_ : kNever;
}

void BlockingWorker::Await(std::function<bool()> ready) {
  ready_ = std::move(ready);
  next_call_ = std::max(next_call_, world_.now + world_.UpTo(pace_));
  thread_.Yield();
}

// It oversleeps, as a busy host may, which also keeps long waits from polling too often.
void BlockingWorker::Sleep(Duration duration) {
  next_call_ = world_.now + duration + world_.UpTo(std::chrono::milliseconds(500));
  Await([] { return true; });
}

void BlockingWorker::Require(const absl::Status& status) {
  if (status.ok()) return;
  ADD_FAILURE() << "worker " << rank() << ": " << status;
  Await(nullptr);
}

absl::Status BlockingWorker::SubmitAndWait(const std::shared_ptr<Operation>& operation) {
  client_->Submit(operation);
  Await([&] { return operation->done; });
  return operation->status;
}

void BlockingWorker::Detach(const Catalog::Prepared& operation) {
  Require(operation)->detached = true;
  client_->Submit(*operation);
}

void BlockingWorker::Run(const Catalog::Prepared& operation) {
  Require(SubmitAndWait(Require(operation)));
}

void BlockingWorker::DeclareKey(const std::string& name, const std::vector<float>& value) {
  Run(catalog_->ClaimKey(name, value, {}));
  Run(catalog_->Init(name, value));
}

void BlockingWorker::DeclareTable(const std::string& name, const TableOptions& options) {
  Run(catalog_->ClaimTable(name, options));
  Run(catalog_->Init(name, {}));
}

std::shared_ptr<Operation> BlockingWorker::SubmitBoundary(Request::Action action,
                                                          const BoundaryOptions& options) {
  for (const auto& announcement : catalog_->Announce(/*only_first=*/false)) Detach(announcement);
  std::shared_ptr<Operation> boundary = catalog_->Control(action);
  boundary->control.closed = !options.admits;
  client_->Submit(boundary);
  return boundary;
}

absl::Status BlockingWorker::Barrier(const BoundaryOptions& options) {
  const std::shared_ptr<Operation> barrier = SubmitBoundary(Request::BARRIER, options);
  Await([&] { return barrier->done; });
  return barrier->status;
}

void BlockingWorker::Join() {
  const std::shared_ptr<Operation> join = SubmitBoundary(Request::JOIN);
  const std::string& requested = client_->save_request();
  for (std::string answered;;) {
    Await([&] { return join->done || (!requested.empty() && requested != answered); });
    if (join->done) return Require(join->status);
    answered = requested;
    Require(checkpoint::AnswerSaveRequest(*this, answered));
  }
}

Key& BlockingWorker::DeclareTag(std::string_view tag) {
  const std::string name = KeyLayout::NameOfTag(tag);
  if (!catalog_->FindKey(name).ok()) Detach(catalog_->ClaimTag(tag));
  return *Require(catalog_->FindKey(name));
}

absl::StatusOr<KVStore::Gathered> BlockingWorker::AllGather(std::string_view tag,
                                                            std::string_view bytes) {
  Key& key = DeclareTag(tag);
  Gather gather(assignment_.workers(), bytes, workload_.gather_piece_bytes);
  const auto absent = [&] {
    return std::count(gather.entries().begin(), gather.entries().end(), std::nullopt);
  };
  while (!gather.done()) {
    const std::shared_ptr<GatherOperation> round = gather.NextRound(key);
    KVTRAIN_TRY(SubmitAndWait(round));
    const auto absent_before = absent();
    KVTRAIN_TRY(gather.Take(*round));
    if (absent() > absent_before) ++world_.tally["entries lost between rounds"];
  }
  return std::move(gather.entries());
}

absl::StatusOr<KVStore::Gathered> BlockingWorker::LastGather(std::string_view tag) {
  const auto read = std::make_shared<GatherOperation>(DeclareTag(tag));
  KVTRAIN_TRY(SubmitAndWait(read));
  return kvtrain::LastGather(assignment_.workers(), *read);
}

absl::StatusOr<std::vector<proto::Reply>> BlockingWorker::RunControlRequest(Request::Action action,
                                                                            std::string task) {
  return RunUnordered(action, std::move(task), {});
}

absl::StatusOr<std::vector<proto::Reply>> BlockingWorker::RunUnordered(
    Request::Action action, std::string task, const proto::Outcome& outcome) {
  const auto request = MakeControlRequest(*catalog_, action, std::move(task), outcome);
  KVTRAIN_TRY(SubmitAndWait(request));
  return std::move(request->control.replies);
}

bool BlockingWorker::RunBackgroundWork() {
  if (!background_work_) return false;
  is_background_ = true;
  std::exchange(background_work_, nullptr)(*this);
  is_background_ = false;
  return true;
}

}  // namespace kvtrain::sim

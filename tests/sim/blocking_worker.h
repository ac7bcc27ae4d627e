#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvstore/checkpoint/participant.h"
#include "tests/sim/lockstep_thread.h"
#include "tests/sim/process.h"

namespace kvtrain::sim {

// A worker that runs Workload::program, which is ordinary blocking code. It stands in for a
// KVStore, so the program can pass it to the real checkpoint::Save, Load and Resume.
class BlockingWorker final : public WorkerProcess, public checkpoint::Participant {
 public:
  BlockingWorker(World& world, size_t number, size_t rank, const Workload& workload);

  // These return the result of a call that must succeed. Otherwise they fail the test, and never
  // return.
  void Require(const absl::Status& status);
  template <typename T>
  T Require(absl::StatusOr<T> result) {
    Require(result.status());
    return *std::move(result);
  }

  // Returns call(). A crash during it is counted in the tally under `activity`, such as "a save".
  template <typename Call>
  auto During(const char* activity, Call call) {
    activity_ = activity;
    auto result = call();
    activity_ = nullptr;
    return result;
  }

  // Hands control back to the simulator until ready() holds.
  void Await(std::function<bool()> ready);
  // Submits an operation that must succeed, and does not wait for it.
  void Detach(const Catalog::Prepared& operation);
  // Submits an operation that must succeed, and waits for it.
  void Run(const Catalog::Prepared& operation);

  void DeclareKey(const std::string& name, const std::vector<float>& value);
  void DeclareTable(const std::string& name, const TableOptions& options);
  // As KVStore::join, it answers the other workers' saves while it waits.
  void Join();
  // A save's work in the background waits until the program calls this. Returns whether there was
  // any.
  bool RunBackgroundWork();

  const World& world() const { return world_; }

  const Assignment& assignment() const override { return assignment_; }
  const Options& options() const override { return catalog_->options(); }
  Catalog& catalog() override { return *catalog_; }
  std::unique_lock<std::mutex> LockCatalog() override { return {}; }
  absl::Status Barrier(const BoundaryOptions& options) override;
  absl::StatusOr<KVStore::Gathered> AllGather(std::string_view tag,
                                              std::string_view bytes) override;
  absl::StatusOr<KVStore::Gathered> LastGather(std::string_view tag) override;
  absl::StatusOr<std::vector<proto::Reply>> RunControlRequest(proto::Request::Action action,
                                                              std::string task) override;
  absl::StatusOr<std::vector<proto::Reply>> RunUnordered(proto::Request::Action action,
                                                         std::string task,
                                                         const proto::Outcome& outcome) override;
  void RunInBackground(std::function<void(Participant&)> work) override {
    background_work_ = std::move(work);
  }
  bool is_background() const override { return is_background_; }
  // Even the smallest table has chains.
  checkpoint::ChainLimits chain_limits() const override {
    return {.links = 4, .growth = 4, .min_row_bytes = 0, .min_row_share = 0};
  }
  void Abort(const absl::Status& cause) override { Require(cause); }
  absl::Status LockFolder(const std::filesystem::path& /*folder*/) override { return {}; }
  void OnLoad() override { client_->OnLoad(); }
  void OnRestored() override {}
  Time Now() const override { return world_.now; }
  Time LastProgress() const override { return member_.job_progress().any; }
  void Sleep(Duration duration) override;

 private:
  void OnStart(const Assignment& assignment) override;
  void MakeCalls() override;
  Time OnCompleted(const std::vector<std::shared_ptr<Operation>>& operations) override;

  absl::Status SubmitAndWait(const std::shared_ptr<Operation>& operation);
  std::shared_ptr<Operation> SubmitBoundary(proto::Request::Action action,
                                            const BoundaryOptions& options = {});
  Key& DeclareTag(std::string_view tag);

  // As it was when this worker came to the job.
  Assignment assignment_;
  // What the program waits for. It is empty once the program can no longer run.
  std::function<bool()> ready_ = [] { return true; };
  std::function<void(Participant&)> background_work_;
  bool is_background_ = false;
  // Last, since the program uses the other members.
  LockstepThread thread_;
};

}  // namespace kvtrain::sim

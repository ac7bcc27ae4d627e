// A save's leader may be frozen, given up by the job, and then wake and go on with its save. Seeded
// runs meet that at the worst moments too seldom, so these tests choose the moments.
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/save.h"
#include "kvstore/client/catalog.h"
#include "kvstore/wire/checkpoint_op.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"

namespace kvtrain::sim {
namespace {

// The only worker of a job whose servers have no files. The job gives it up just after it has had
// the result of a number of gathers, or has heard that all files are written, and refuses its later
// requests.
class LostLeader final : public checkpoint::Participant {
 public:
  LostLeader(int gathers, bool lost_after_writing)
      : gathers_left_(gathers), lost_after_writing_(lost_after_writing) {}

  const Assignment& assignment() const override { return assignment_; }
  const Options& options() const override { return catalog_.options(); }
  Catalog& catalog() override { return catalog_; }
  std::unique_lock<std::mutex> LockCatalog() override { return {}; }
  absl::Status Barrier(const BoundaryOptions& /*options*/) override { return {}; }
  absl::StatusOr<KVStore::Gathered> AllGather(std::string_view /*tag*/,
                                              std::string_view bytes) override {
    if (gathers_left_ == 0) return Refusal();
    --gathers_left_;
    return KVStore::Gathered{std::string(bytes)};
  }
  absl::StatusOr<KVStore::Gathered> LastGather(std::string_view /*tag*/) override {
    return Refusal();
  }
  absl::StatusOr<std::vector<proto::Reply>> RunControlRequest(proto::Request::Action action,
                                                              std::string /*task*/) override {
    if (gathers_left_ == 0) return Refusal();
    return std::vector<proto::Reply>(
        action == proto::Request::REQUEST_SAVE || action == proto::Request::WATCH_SAVE ? 1 : 0);
  }
  absl::StatusOr<std::vector<proto::Reply>> RunUnordered(
      proto::Request::Action action, std::string task, const proto::Outcome& /*outcome*/) override {
    if (action == proto::Request::WATCH_SAVE && !std::exchange(has_watched_, true)) {
      return std::vector<proto::Reply>(1);
    }
    const bool collects = task.starts_with(static_cast<char>(checkpoint::CheckpointOp::kCollect));
    absl::StatusOr<std::vector<proto::Reply>> replies = RunControlRequest(action, std::move(task));
    if (collects && lost_after_writing_) gathers_left_ = 0;
    return replies;
  }
  void RunInBackground(std::function<void(Participant&)> work) override { work(*this); }
  bool is_background() const override { return false; }
  void Abort(const absl::Status& cause) override { ADD_FAILURE() << cause; }
  absl::Status LockFolder(const std::filesystem::path& /*folder*/) override { return {}; }
  void OnLoad() override {}
  void OnRestored() override {}
  Time Now() const override { return {}; }
  Time LastProgress() const override { return {}; }
  void Sleep(Duration /*duration*/) override {}

 private:
  static absl::Status Refusal() { return absl::AbortedError("the job went on"); }

  static Assignment OnlyWorker() {
    Assignment assignment;
    assignment.membership.add_worker_incarnations(1);
    assignment.membership.add_placements();
    return assignment;
  }

  int gathers_left_;
  const bool lost_after_writing_;
  // The first WATCH_SAVE is always answered, since it comes before the drafts are listed.
  bool has_watched_ = false;
  const Assignment assignment_ = OnlyWorker();
  Catalog catalog_{proto::KeySpec::SYNC, {.timeout = std::chrono::seconds(30)}, assignment_};
};

// A save gathers five times: to form its group, to set the restored marker, to name its draft,
// after the workers have written their files, and after publishing.
constexpr int kLostBeforeWriting = 2;
constexpr int kNeverLost = 5;

absl::Status SaveAsLeader(int gathers, const std::string& folder, bool lost_after_writing = false) {
  LostLeader leader(gathers, lost_after_writing);
  return checkpoint::Save(leader, folder, {.keep = 1});
}

TEST(LostLeader, LeavesTheNextLeadersDraftAlone) {
  const Scratchpad pad;
  const std::string folder = pad.Path("checkpoints");
  const std::filesystem::path draft = Must(checkpoint::StartDraft(folder)).path;
  EXPECT_ERROR(SaveAsLeader(kLostBeforeWriting, folder), "the job went on");
  EXPECT_TRUE(std::filesystem::exists(draft));
  EXPECT_OK(SaveAsLeader(kNeverLost, folder));
  EXPECT_FALSE(std::filesystem::exists(draft));
}

TEST(LostLeader, PrunesNoCheckpointThatOthersMayBeLoading) {
  const Scratchpad pad;
  const std::string folder = pad.Path("checkpoints");
  EXPECT_OK(SaveAsLeader(kNeverLost, folder));
  EXPECT_ERROR(SaveAsLeader(kNeverLost, folder, /*lost_after_writing=*/true), "the job went on");
  EXPECT_EQ(ListCheckpoints(folder).size(), 2);
  EXPECT_OK(SaveAsLeader(kNeverLost, folder));
  EXPECT_EQ(ListCheckpoints(folder).size(), 1);
}

}  // namespace
}  // namespace kvtrain::sim

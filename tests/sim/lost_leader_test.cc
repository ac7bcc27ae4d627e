// A save's leader may be frozen, given up by the job, and then wake and go on with its save. Seeded
// runs meet that at the worst moments too seldom, so these tests choose the moments.
#include <filesystem>
#include <string>
#include <vector>

#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/save.h"
#include "kvstore/client/catalog.h"
#include "kvstore/format/part_file.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"

namespace kvtrain::sim {
namespace {

// The only worker of a job whose servers have no files. The job gives it up just after it has had
// the result of a number of gathers, and refuses its later requests.
class LostLeader final : public checkpoint::Participant {
 public:
  explicit LostLeader(int gathers) : gathers_left_(gathers) {}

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
    return std::vector<proto::Reply>(action == proto::Request::REQUEST_SAVE ? 1 : 0);
  }
  absl::Status ReportSave(const std::string& /*draft*/,
                          const proto::Outcome& /*outcome*/) override {
    return Refusal();
  }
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
  const Assignment assignment_ = OnlyWorker();
  Catalog catalog_{proto::KeySpec::SYNC, {}, assignment_};
};

// A save gathers four times: to form its group, to set the restored marker, after writing the
// files, and after publishing them.
constexpr int kLostBeforeWriting = 2;
constexpr int kLostBeforePublishing = 3;
constexpr int kNeverLost = 4;

absl::Status SaveAsLeader(int gathers, const std::string& folder) {
  LostLeader leader(gathers);
  return checkpoint::Save(leader, folder, {.keep = 1});
}

TEST(LostLeader, LeavesTheNextLeadersDraftAlone) {
  const Scratchpad pad;
  const std::string folder = pad.Path("checkpoints");
  const std::filesystem::path draft = checkpoint::DraftIn(folder, checkpoint::RandomName());
  std::filesystem::create_directories(draft);
  EXPECT_ERROR(SaveAsLeader(kLostBeforeWriting, folder), "the job went on");
  EXPECT_TRUE(std::filesystem::exists(draft));
  EXPECT_OK(SaveAsLeader(kNeverLost, folder));
  EXPECT_FALSE(std::filesystem::exists(draft));
}

TEST(LostLeader, PrunesNoCheckpointThatOthersMayBeLoading) {
  const Scratchpad pad;
  const std::string folder = pad.Path("checkpoints");
  EXPECT_OK(SaveAsLeader(kNeverLost, folder));
  EXPECT_ERROR(SaveAsLeader(kLostBeforePublishing, folder), "the job went on");
  EXPECT_EQ(ListCheckpoints(folder).size(), 2);
  EXPECT_OK(SaveAsLeader(kNeverLost, folder));
  EXPECT_EQ(ListCheckpoints(folder).size(), 1);
}

}  // namespace
}  // namespace kvtrain::sim

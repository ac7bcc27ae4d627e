#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/commit.h"
#include "kvstore/checkpoint/load.h"
#include "kvstore/checkpoint/save.h"
#include "kvstore/wire/checkpoint_op.h"
#include "server/checkpoint/checkpoint_ops.h"
#include "tests/sim/auditor.h"
#include "tests/sim/blocking_worker.h"
#include "tests/sim/checkpoint_audit.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"

// The simulator's files outlive its crashes whether or not they are synced, and real syncs would
// take most of a run's time.
extern "C" int fsync(int /*descriptor*/) { return 0; }

namespace kvtrain::sim {
namespace {

// Workers train by a TrainingPlan, with the real save, load and resume, and with real files.
//
// They begin each pass over an epoch by gathering their positions. If none knows the servers' step,
// because all that had data left were lost, they load the newest checkpoint. They also do so in a
// few passes for no reason. So that there is one, they never train before a save has succeeded.
class CheckpointJob {
 public:
  CheckpointJob(uint64_t seed, bool elastic)
      : seed_(seed),
        random_(seed),
        elastic_(elastic),
        workers_(std::min(PickWorkers(seed, 1), elastic ? TrainingPlan::kMaxElasticWorkers : 64)),
        plan_(random_.Fork(1), workers_, elastic),
        keep_(static_cast<int>(1 + random_.Below(3))),
        retries_saves_(Chance(2)),
        disk_fills_(Chance(3)) {
    for (size_t step = 1; step <= plan_.steps(); ++step) {
      if (Chance(2)) save_steps_.insert(step);
      if (Chance(3)) background_steps_.insert(step);
    }
    for (uint64_t pass = 1; pass < 5; ++pass) {
      if (Chance(3)) load_passes_.insert(pass);
    }
  }

  // Some runs stop early, or fail for the loss of a partition. Then a job with other servers
  // resumes.
  Outcome Run() {
    last_step_ = Chance(4) ? plan_.EpochOf(0).end_step : plan_.steps();
    Outcome outcome = RunJob(seed_);
    if (!testing::Test::HasFailure() && (!outcome.finished || last_step_ < plan_.steps())) {
      last_step_ = plan_.steps();
      const Outcome second = RunJob(Scramble(seed_));
      for (const auto& [kind, times] : second.tally) outcome.tally[kind] += times;
      outcome.trace ^= second.trace;
    }
    outcome.tally.merge(tally_);
    return outcome;
  }

 private:
  static constexpr const char* kPositionTag = "position";
  static constexpr const char* kDiskFull = "No space left on device";
  static constexpr size_t kUnknownStep = SIZE_MAX;

  struct Position {
    uint64_t pass = 0;
    size_t step = kUnknownStep;
  };

  bool Chance(uint64_t one_in) { return random_.Below(one_in) == 0; }

  Outcome RunJob(uint64_t seed) {
    ++job_;
    return Simulate(seed, {.options = {.chunk_bytes = 2048},
                           .workers = workers_,
                           .program = std::bind_front(&CheckpointJob::Program, this),
                           .elastic = elastic_,
                           .gather_piece_bytes = size_t{64} << random_.Below(6),
                           .retries_saves = retries_saves_,
                           .after_calls = [this] { audit_.CheckPublished(); },
                           .make_checkpoint_runner = [this] { return MakeRunner(); }});
  }

  // A server writes its files one by one, between later requests.
  CheckpointOpRunner MakeRunner() {
    const auto writes = std::make_shared<std::deque<std::function<void()>>>();
    const auto ops = std::make_shared<CheckpointOps>(
        "a server", [writes](std::function<void()> write) { writes->push_back(std::move(write)); });
    return [this, writes, ops](proto::Request::Action action, const std::string& task,
                               const PartitionContents& replica) -> absl::StatusOr<std::string> {
      const auto op = static_cast<checkpoint::CheckpointOp>(task.front());
      if (op == checkpoint::CheckpointOp::kCut && disk_fills_ && Chance(4 * replica.partitions)) {
        return absl::InternalError(kDiskFull);
      }
      if (op == checkpoint::CheckpointOp::kPoll && !writes->empty() && !Chance(4)) {
        writes->front()();
        writes->pop_front();
      }
      return ops->Run(action, task, replica);
    };
  }

  void Program(BlockingWorker& worker) {
    Declare(worker);
    Position position = Resume(worker);
    for (;; ++position.pass) {
      const std::vector<size_t> present = AgreeOn(worker, position);
      if (position.step == kUnknownStep || load_passes_.contains(position.pass)) {
        position.step = Load(worker, position.pass);
      }
      CheckPulls(worker, position.step);
      if (position.step >= last_step_) return;
      position.step = Train(worker, position, present);
    }
  }

  void Declare(BlockingWorker& worker) {
    Catalog& catalog = worker.catalog();
    Floats values = plan_.ValuesAfter(0).exact;
    worker.DeclareKey("w", values);
    worker.DeclareTable("t", {.dim = TrainingPlan::kTableDim, .init = TableOptions::Init::kZeros});
    worker.Require(catalog.SetOptimizer(plan_.optimizer(), {}));
    worker.Require(catalog.SetCompression(plan_.compression(), {"w"}));
    // If rank 0 was lost, this waits until its replacement has given the initial values.
    worker.Run(catalog.Pull("w", values, {}));
  }

  Position Resume(BlockingWorker& worker) {
    const size_t published = audit_.published().size();
    const absl::StatusOr<std::optional<std::string>> extra = worker.During(
        "a load", [&] { return checkpoint::Resume(worker, folder_, /*has_progressed=*/false); });
    if (!worker.assignment().is_late()) {
      if (worker.Require(extra)) ++tally_["resumes"];
      return {.step = CheckLoad(worker, "the resume", *extra, published)};
    }
    // A restarted worker gives up if all others were lost before they had loaded the checkpoint.
    if (job_ == 1 || !absl::IsUnavailable(extra.status())) worker.Require(extra);
    worker.Require(worker.Barrier({}));
    for (const auto& entry : worker.Require(worker.LastGather(kPositionTag))) {
      if (entry) return {.pass = LoadAt<Position>(entry->data()).pass + 1};
    }
    return {};
  }

  // Takes the step from any worker that knows it, and returns the ranks that are present.
  static std::vector<size_t> AgreeOn(BlockingWorker& worker, Position& own) {
    const std::string bytes(reinterpret_cast<const char*>(&own), sizeof(own));
    const KVStore::Gathered entries = worker.Require(worker.AllGather(kPositionTag, bytes));
    std::vector<size_t> present;
    for (size_t rank = 0; rank < entries.size(); ++rank) {
      if (!entries[rank]) continue;
      present.push_back(rank);
      const auto other = LoadAt<Position>(entries[rank]->data());
      if (own.step == kUnknownStep) own.step = other.step;
      EXPECT_EQ(other.pass, own.pass);
      EXPECT_THAT(other.step, testing::AnyOf(own.step, kUnknownStep));
    }
    return present;
  }

  // Trains to the end of the epoch. Returns the servers' step, if this worker can know it.
  size_t Train(BlockingWorker& worker, const Position& start, const std::vector<size_t>& present) {
    for (int attempt = 0; start.step == 0 && !Save(worker, start.pass, 0, attempt);) ++attempt;
    const TrainingPlan::Epoch& epoch = plan_.EpochOf(start.step);
    const size_t end = TrainingPlan::EndStepOf(worker.rank(), epoch, present);
    for (size_t step = start.step; step < end; ++step) {
      Push(worker, step);
      if (save_steps_.contains(step + 1)) Save(worker, start.pass, step + 1, 0);
    }
    CommitInBackground(worker);
    epoch.join_steps.empty() ? worker.Require(worker.Barrier({})) : worker.Join();
    return end == epoch.end_step ? end : kUnknownStep;
  }

  // Pushes that are not waited for are still on their way when a save begins.
  void Push(BlockingWorker& worker, size_t step) {
    const ReferencePush dense = plan_.DensePush(step, worker.rank());
    const ReferencePush rows = plan_.TablePush(step, worker.rank());
    Catalog& catalog = worker.catalog();
    worker.Detach(catalog.Push("w", *dense.gradient, {.weight = dense.weight}));
    worker.Detach(
        catalog.PushRows("t", RowSparse{rows.ids, *rows.gradient}, {.weight = rows.weight}));
    if (Chance(3)) CheckPulls(worker, step + 1);
  }

  void CheckPulls(BlockingWorker& worker, size_t step) {
    const TrainingPlan::Values& expected = plan_.ValuesAfter(step);
    const bool exact = Chance(2);
    Floats values(expected.exact.size());
    worker.Run(worker.catalog().Pull("w", values, {.exact = exact}));
    EXPECT_TRUE(SameBits(values, exact ? expected.exact : expected.visible)) << "step " << step;

    Ids ids;
    Floats expected_rows;
    for (const auto& [id, last_row] : plan_.ValuesAfter(plan_.steps()).rows) {
      ids.push_back(id);
      const Floats row =
          expected.rows.contains(id) ? expected.rows.at(id) : Floats(last_row.size());
      expected_rows.insert(expected_rows.end(), row.begin(), row.end());
    }
    Floats rows(expected_rows.size());
    worker.Run(worker.catalog().PullRows("t", ids, rows, {}, /*create=*/false));
    EXPECT_TRUE(SameBits(rows, expected_rows)) << "the rows at step " << step;
  }

  // Returns whether the save succeeded.
  bool Save(BlockingWorker& worker, uint64_t pass, size_t step, int attempt) {
    const std::string extra =
        absl::StrCat("\"job ", job_, ", pass ", pass, ", step ", step, ", attempt ", attempt, "\"");
    audit_.OnSaveBegun(extra, step);
    CommitInBackground(worker);
    const bool in_background = background_steps_.contains(step);
    const absl::Status status = worker.During("a save", [&] {
      return (in_background ? checkpoint::SaveInBackground : checkpoint::Save)(worker, folder_,
                                                                               {extra, keep_});
    });
    ExpectSameOutcome(extra, status.ToString());
    if (status.ok() && in_background) {
      last_in_background_[&worker] = extra;
    } else if (status.ok()) {
      EXPECT_THAT(audit_.published(), testing::Contains(extra));
    } else if (checkpoint::IsLossOfWorker(status) && !retries_saves_) {
      ++tally_["saves given up for a lost worker"];
    } else {
      EXPECT_ERROR(status, kDiskFull);
      EXPECT_TRUE(checkpoint::LeftStoreUsable(status));
      ++tally_["saves given up for a full disk"];
    }
    return status.ok();
  }

  void CommitInBackground(BlockingWorker& worker) {
    if (!worker.During("a save", [&] { return worker.RunBackgroundWork(); })) return;
    const proto::BackgroundSave save = worker.Require(checkpoint::LookAtBackgroundSave(worker));
    // Another worker may have begun the next save since.
    if (save.leader() != worker.rank()) return;
    EXPECT_TRUE(save.has_outcome());
    if (const auto outcome = checkpoint::FromOutcome(save.outcome()); outcome.ok()) {
      EXPECT_THAT(audit_.published(), testing::Contains(last_in_background_.at(&worker)));
      ++tally_["saves committed in the background"];
    } else {
      EXPECT_ERROR(outcome, "a server was lost or came back");
      ++tally_["background saves given up for a lost server"];
    }
  }

  // Returns the step that the servers then have.
  size_t Load(BlockingWorker& worker, uint64_t pass) {
    const size_t published = audit_.published().size();
    const absl::StatusOr<std::string> extra =
        worker.During("a load", [&] { return checkpoint::Load(worker, folder_, {}); });
    const bool found_none = FailedWith(extra, "there is no checkpoint");
    return CheckLoad(worker, absl::StrCat("the load in pass ", pass),
                     found_none ? std::nullopt : std::optional(worker.Require(extra)), published);
  }

  // `published` checkpoints existed when the call began, and it must not have taken an older one
  // than the last of them. Returns the step of the one that it took.
  size_t CheckLoad(BlockingWorker& worker, const std::string& call,
                   const std::optional<std::string>& extra, size_t published) {
    const std::string name = absl::StrCat(call, " of job ", job_);
    const bool is_first = !outcomes_.contains(name);
    ExpectSameOutcome(name, extra.value_or("no checkpoint"));
    if (!extra) {
      EXPECT_EQ(published, 0) << call << " found no checkpoint";
      return 0;
    }
    const std::span recent =
        std::span(audit_.published()).subspan(std::max<size_t>(published, 1) - 1);
    EXPECT_GT(std::ranges::count(recent, *extra), 0) << call << " took the stale " << *extra;
    if (is_first && worker.world().auditor.IsInJob(worker)) audit_.CheckLoaded(worker, *extra);
    return audit_.StepOf(*extra);
  }

  void ExpectSameOutcome(const std::string& call, const std::string& outcome) {
    EXPECT_EQ(outcomes_.try_emplace(call, outcome).first->second, outcome)
        << "workers differ on " << call;
  }

  const uint64_t seed_;
  Random random_;
  const bool elastic_;
  const size_t workers_;
  const TrainingPlan plan_;
  const int keep_;
  const bool retries_saves_;
  const bool disk_fills_;
  std::set<size_t> save_steps_;
  // A save at one of these steps is committed some steps later.
  std::set<size_t> background_steps_;
  std::set<uint64_t> load_passes_;

  const Scratchpad scratch_;
  const std::string folder_ = scratch_.Path("checkpoints");
  Tally tally_;
  CheckpointAudit audit_{folder_, plan_, tally_};
  int job_ = 0;
  size_t last_step_ = 0;
  std::map<const BlockingWorker*, std::string> last_in_background_;
  // What the first worker to return from each save or load got.
  std::map<std::string, std::string> outcomes_;
};

// Fewer than usual, since each seed writes and reads many files.
constexpr uint64_t kCheckpointSeeds = 50;

void ExpectCheckpointFaults(Tally& fired) {
  for (const char* kind :
       {"primaries crashed in a save", "primaries crashed in a load", "files of joined workers",
        "saves given up for a full disk", "replicas loaded", "resumes", "deltas on deltas",
        "saves committed in the background"}) {
    EXPECT_GT(fired[kind], 0) << kind;
  }
}

TEST(Simulator, CheckpointsKeepEveryBitThroughFailovers) {
  Tally fired = ForManySeeds(
      [](uint64_t seed) { return CheckpointJob(seed, /*elastic=*/false).Run(); }, kCheckpointSeeds);
  ExpectCheckpointFaults(fired);
}

TEST(Simulator, SavesAndLoadsSurviveLostWorkers) {
  Tally fired = ForManySeeds(
      [](uint64_t seed) { return CheckpointJob(seed, /*elastic=*/true).Run(); }, kCheckpointSeeds);
  ExpectCheckpointFaults(fired);
  for (const char* kind :
       {"workers crashed in a save", "workers crashed in a load", "fenced workers",
        "saves given up for a lost worker", "background saves given up for a lost server"}) {
    EXPECT_GT(fired[kind], 0) << kind;
  }
}

TEST(Simulator, ASeedWithSavesAndLoadsReplaysExactly) {
  const auto trace = [](uint64_t seed) {
    return CheckpointJob(seed, /*elastic=*/true).Run().trace;
  };
  for (uint64_t seed = 0; seed < 3; ++seed) EXPECT_EQ(trace(seed), trace(seed));
}

}  // namespace
}  // namespace kvtrain::sim

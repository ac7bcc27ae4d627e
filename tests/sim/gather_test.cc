#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/sim/auditor.h"
#include "tests/sim/blocking_worker.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

// Workers gather and push, in epochs that end in a barrier or a join. Some join or leave early, and
// some are lost and replaced. A replacement learns the epoch from last_gather.
class GatherJob {
 public:
  explicit GatherJob(uint64_t seed)
      : seed_(seed),
        random_(seed),
        workers_(PickWorkers(seed, 1)),
        piece_bytes_(16 << random_.Below(4)),
        fails_over_(Chance(3)) {
    for (uint64_t count = 2 + random_.Below(4); count > 0; --count) {
      Epoch& epoch = epochs_.emplace_back(Epoch{.first = gathers_.size(), .joins = Chance(2)});
      AddGather(kEpochTag);
      if (epochs_.size() == 1) AddGather(kOnceTag);
      for (uint64_t more = random_.Below(4); more > 0; --more) AddGather(Chance(2) ? "a" : "b");
      epoch.end = gathers_.size();
    }
  }

  Outcome Run() {
    Outcome outcome = Simulate(seed_, {.mode = static_cast<proto::KeySpec::Mode>(random_.Below(3)),
                                       .options = {.chunk_bytes = 1024},
                                       .workers = workers_,
                                       .program = std::bind_front(&GatherJob::Program, this),
                                       .elastic = true,
                                       .gather_piece_bytes = piece_bytes_});
    outcome.tally.merge(tally_);
    return outcome;
  }

 private:
  // The entries under these two tags fit into one round, so that last_gather can read them. The
  // first is used at the start of each epoch. The second is used only once, so a replica that is
  // rebuilt later can have its result only from a snapshot.
  static constexpr const char* kEpochTag = "epoch";
  static constexpr const char* kOnceTag = "once";
  static constexpr size_t kValues = 700;

  // A gather's id is its index in `gathers_`.
  struct PlannedGather {
    std::string tag;
    size_t epoch = 0;
    // By rank. An entry that last_gather can read starts with the gather's id.
    std::vector<std::string> payloads;
    // What the first worker to see the result got, and the membership's epoch at that time.
    std::optional<KVStore::Gathered> result;
    uint64_t membership_epoch = 0;
  };

  struct Epoch {
    // The ids of its gathers.
    size_t first = 0;
    size_t end = 0;
    bool joins = false;
    bool failed_over = false;
    // By rank, the processes that have begun the epoch and have not joined or left.
    std::map<size_t, const BlockingWorker*> active;
  };

  bool Chance(uint64_t one_in) { return random_.Below(one_in) == 0; }

  void AddGather(const std::string& tag) {
    PlannedGather gather{tag, epochs_.size() - 1};
    for (size_t rank = 0; rank < workers_; ++rank) {
      std::string& payload = gather.payloads.emplace_back();
      if (tag == kEpochTag || tag == kOnceTag) {
        payload = absl::StrCat(gathers_.size(), " from ", rank);
        continue;
      }
      // Sizes that are a whole number of pieces, 0 among them, are the edge cases.
      payload.resize(piece_bytes_ * random_.Below(6));
      if (!Chance(3)) payload.resize(payload.size() + random_.Below(piece_bytes_));
      for (char& byte : payload) byte = static_cast<char>(random_.Bits());
    }
    gathers_.push_back(std::move(gather));
  }

  void Program(BlockingWorker& worker) {
    worker.DeclareKey("w", Floats(kValues));
    worker.Require(worker.catalog().SetOptimizer(optim::SGD{}, {}));
    size_t next = 0;
    if (worker.assignment().is_late()) {
      // It may read before it has entered the job, while the others go on.
      ReadLatest(worker, kEpochTag);
      worker.Require(worker.Barrier({}));
      if (const std::optional<size_t> id = ReadLatest(worker, kEpochTag)) {
        next = gathers_[*id].epoch + 1;
        ++tally_["reads by restarted workers"];
      }
    }
    while (next < epochs_.size() && RunEpoch(worker, epochs_[next])) {
      ++next;
      ReadLatest(worker, kOnceTag);
    }
  }

  // Returns false if the worker leaves the job early.
  bool RunEpoch(BlockingWorker& worker, Epoch& epoch) {
    epoch.active[worker.rank()] = &worker;
    for (size_t id = epoch.first; id < epoch.end; ++id) {
      const PlannedGather& gather = gathers_[id];
      // This push is still on its way during the gather.
      if (id % 2 == 1) worker.Detach(worker.catalog().Push("w", Floats(kValues, 1), {}));
      const auto call = [&] {
        return worker.AllGather(gather.tag, gather.payloads[worker.rank()]);
      };
      const KVStore::Gathered entries = worker.Require(worker.During("a gather", call));
      EXPECT_TRUE(entries[worker.rank()]) << "gather " << id << " lacks its caller's own entry";
      CheckResult(worker, id, entries);

      const bool leaves = Chance(40);
      if (leaves || (epoch.joins && Chance(6))) {
        epoch.active.erase(worker.rank());
        if (leaves) return false;
        break;
      }
    }
    // After two failovers, with time for a rebuild between them, a rebuilt copy is the primary.
    if (fails_over_ && !std::exchange(epoch.failed_over, true)) {
      worker.world().crash_primary(PartitionOf(worker, kOnceTag));
      worker.Sleep(std::chrono::seconds(15));
    }
    epoch.joins ? worker.Join() : worker.Require(worker.Barrier({}));
    return true;
  }

  void CheckResult(const BlockingWorker& worker, size_t id, const KVStore::Gathered& entries) {
    PlannedGather& gather = gathers_[id];
    if (gather.result) {
      EXPECT_EQ(entries, *gather.result) << "callers differ on gather " << id;
      return;
    }
    gather.result = entries;
    gather.membership_epoch = worker.world().auditor.epoch();
    const std::map<size_t, const BlockingWorker*>& active = epochs_[gather.epoch].active;
    for (size_t rank = 0; rank < workers_; ++rank) {
      if (entries[rank]) {
        EXPECT_EQ(*entries[rank], gather.payloads[rank]) << "a damaged entry in gather " << id;
      } else {
        ++tally_["absent entries"];
        EXPECT_FALSE(active.contains(rank) && worker.world().auditor.IsInJob(*active.at(rank)))
            << "gather " << id << " closed without worker " << rank;
      }
    }
  }

  // Returns the id of the gather that last_gather gives, if it gives one.
  std::optional<size_t> ReadLatest(BlockingWorker& worker, const std::string& tag) {
    std::optional<size_t> latest_seen;
    for (size_t id = 0; id < gathers_.size(); ++id) {
      if (gathers_[id].tag == tag && gathers_[id].result) latest_seen = id;
    }
    const uint64_t rebuilt_at = worker.world().auditor.EpochOfRebuild(PartitionOf(worker, tag));
    const KVStore::Gathered entries = worker.Require(worker.LastGather(tag));
    const auto entry = std::ranges::find_if(entries, [](auto& each) { return each.has_value(); });
    std::optional<size_t> id;
    if (entry != entries.end()) id = std::stoul(**entry);
    EXPECT_GE(id, latest_seen) << "last_gather gave a stale result for " << tag;
    if (!id) return id;
    CheckResult(worker, *id, entries);
    if (rebuilt_at > gathers_[*id].membership_epoch) ++tally_["reads from a snapshot"];
    return id;
  }

  static uint32_t PartitionOf(const BlockingWorker& worker, const std::string& tag) {
    Catalog catalog(proto::KeySpec::SYNC, {}, worker.assignment());
    return Must(catalog.ClaimTag(tag))->parts.front().partition;
  }

  const uint64_t seed_;
  Random random_;
  const size_t workers_;
  const size_t piece_bytes_;
  const bool fails_over_;
  std::vector<Epoch> epochs_;
  std::vector<PlannedGather> gathers_;
  Tally tally_;
};

TEST(Simulator, EveryCallerGathersTheSameWholeEntries) {
  Tally fired = ForManySeeds([](uint64_t seed) { return GatherJob(seed).Run(); });
  for (const char* kind :
       {"workers crashed in a gather", "primaries crashed in a gather", "absent entries",
        "entries lost between rounds", "reads by restarted workers", "reads from a snapshot"}) {
    EXPECT_GT(fired[kind], 0) << kind;
  }
}

}  // namespace
}  // namespace kvtrain::sim

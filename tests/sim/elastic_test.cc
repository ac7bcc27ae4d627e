#include <deque>
#include <memory>
#include <set>
#include <tuple>

#include "tests/sim/cluster.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

using proto::Request;

// Workers come, withdraw, die and are replaced, in a job of segments of steps between barriers and
// joins. In every chunk, value i belongs to worker i % workers. Under "counts" it counts that
// rank's pushes. Under "steps", which has no optimizer, it is the step that the rank brought to the
// last round.
class ElasticJob {
 public:
  explicit ElasticJob(uint64_t seed)
      : seed_(seed),
        random_(seed),
        withdrawals_(Random(seed).Fork(7)),
        mode_(random_.Below(2) == 0 ? proto::KeySpec::SYNC
                                    : static_cast<proto::KeySpec::Mode>(1 + random_.Below(2))),
        ranks_(PickWorkers(seed, 1)) {
    size_t step = 0;
    for (uint64_t generation = 0, epochs = 1 + random_.Below(3); generation < epochs;
         ++generation) {
      for (uint64_t barriers = 0, last = random_.Below(5); barriers <= last; ++barriers) {
        const size_t first = std::exchange(step, step + random_.Below(4));
        plan_.push_back(
            {generation, barriers, first, step, barriers == last, random_.Below(5) == 0});
      }
    }
  }

  Outcome Run() {
    Outcome outcome = Simulate(seed_, {.mode = mode_,
                                       .options = {.chunk_bytes = 4 * kChunk},
                                       .workers = ranks_.size(),
                                       .write_script = std::bind_front(&ElasticJob::Write, this),
                                       .elastic = true,
                                       .grows = true});
    for (const Incarnation& incarnation : incarnations_) {
      for (const size_t step : incarnation.finished ? incarnation.steps : std::vector<size_t>()) {
        EXPECT_FALSE(absent_.contains({incarnation.attempt, step, incarnation.rank}))
            << "round " << step << " closed without worker " << incarnation.rank;
      }
    }
    outcome.tally.merge(tally_);
    return outcome;
  }

 private:
  static constexpr size_t kChunk = 256;
  static constexpr size_t kValues = 5 * kChunk;

  // The steps that come after `generation` joins and then `barriers` barriers.
  struct Segment {
    uint64_t generation;
    uint64_t barriers;
    size_t first_step;
    size_t end_step;
    bool ends_in_join;
    bool closed;
  };

  struct PushCounts {
    float started = 0;
    float acknowledged = 0;
  };

  // One process of a rank.
  struct Incarnation {
    size_t rank;
    Script& script;
    std::vector<size_t> steps;
    bool finished = false;
    // Changes when the job loses all its workers, whose replacements take some steps again.
    uint64_t attempt = 0;
  };

  void Write(size_t rank, bool late, Script& script) {
    Incarnation& incarnation = incarnations_.emplace_back(Incarnation{rank, script});
    script.DeclareKey("counts", Floats(kValues));
    script.DeclareKey("steps", Floats(kValues));
    if (!late) return WriteFrom(0, 0, incarnation);
    script.Add(PullCounts());
    script.Control(random_.Below(2) == 0 ? Request::BARRIER : Request::JOIN);
    script.calls.back().check = [this, &incarnation](Operation& entry) {
      ASSERT_TRUE(entry.control.admission);
      const proto::Admission& admission = *entry.control.admission;
      ++tally_[admission.job_was_empty() ? "entries into an empty job" : "entries at a boundary"];
      if (admission.job_was_empty()) attempt_ = std::max(attempt_, admission.epoch());
      incarnation.attempt = admission.job_was_empty() ? admission.epoch() : attempt_;
      WriteFrom(admission.generation(), admission.barriers(), incarnation);
    };
  }

  void WriteFrom(uint64_t generation, uint64_t barriers, Incarnation& incarnation) {
    bool out_of_data = false;
    for (const Segment& segment : plan_) {
      if (std::pair(segment.generation, segment.barriers) < std::pair(generation, barriers))
        continue;
      out_of_data |= random_.Below(12) == 0;
      for (size_t step = segment.first_step; step < segment.end_step && !out_of_data; ++step) {
        AddStep(step, incarnation);
      }
      if (out_of_data && !segment.ends_in_join) continue;
      incarnation.script.Control(segment.ends_in_join ? Request::JOIN : Request::BARRIER,
                                 segment.closed);
      out_of_data = false;
      incarnation.script.withdraws = withdrawals_.Below(16) == 0 && Resizes(seed_);
      if (incarnation.script.withdraws) return;
    }
    incarnation.script.Add(PullCounts());
    incarnation.script.Control(Request::LEAVE);
    incarnation.script.calls.back().check = [&incarnation](Operation& /*leave*/) {
      incarnation.finished = true;
    };
  }

  Floats OwnValues(size_t rank, float value) const {
    Floats values(kValues);
    for (size_t i = 0; i < kValues; ++i) values[i] = OwnerOf(i) == rank ? value : 0;
    return values;
  }

  size_t OwnerOf(size_t index) const { return index % kChunk % ranks_.size(); }

  void AddStep(size_t step, Incarnation& incarnation) {
    incarnation.steps.push_back(step);
    const size_t rank = incarnation.rank;
    incarnation.script.Add({[this, rank](Catalog& catalog) {
                              ++ranks_[rank].started;
                              EXPECT_OK(catalog.SetOptimizer(optim::SGD{.lr = 1}, {"counts"}));
                              return catalog.Push("counts", OwnValues(rank, -1), {});
                            },
                            [this, rank](Operation& /*push*/) { ++ranks_[rank].acknowledged; }});
    if (random_.Below(2) == 0) incarnation.script.Add(PullCounts());
    if (mode_ != proto::KeySpec::SYNC) return;

    const auto out = std::make_shared<Floats>(kValues);
    const auto tag = static_cast<float>(step + 1);
    const auto check = [this, attempt = incarnation.attempt, rank, step, tag,
                        out](Operation& /*push*/) {
      for (size_t i = 0; i < kValues; ++i) {
        if ((*out)[i] == 0 && OwnerOf(i) != rank) {
          absent_.emplace(attempt, step, OwnerOf(i));
        } else {
          ASSERT_EQ((*out)[i], tag) << "worker " << OwnerOf(i) << " is in another round";
        }
      }
    };
    incarnation.script.Add({[this, rank, tag, out](Catalog& catalog) {
                              return catalog.Push("steps", OwnValues(rank, tag), {}, Tensor(*out));
                            },
                            check, random_.Below(2) == 0});
  }

  Call PullCounts() {
    const auto out = std::make_shared<Floats>(kValues);
    const auto before = std::make_shared<std::vector<PushCounts>>();
    return {[this, out, before](Catalog& catalog) {
              *before = ranks_;
              return catalog.Pull("counts", *out, {});
            },
            [this, out, before](Operation& /*pull*/) {
              for (size_t i = 0; i < kValues; ++i) {
                ASSERT_GE((*out)[i], (*before)[OwnerOf(i)].acknowledged);
                ASSERT_LE((*out)[i], ranks_[OwnerOf(i)].started);
              }
            }};
  }

  const uint64_t seed_;
  Random random_;
  Random withdrawals_;
  const proto::KeySpec::Mode mode_;
  std::vector<PushCounts> ranks_;
  std::vector<Segment> plan_;
  std::deque<Incarnation> incarnations_;
  uint64_t attempt_ = 0;
  // The attempt, step and rank of every push that some chunk's round closed without.
  std::set<std::tuple<uint64_t, size_t, size_t>> absent_;
  Tally tally_;
};

TEST(Simulator, WorkersComeAndGoAndStayInTheSameRounds) {
  Tally fired = ForManySeeds([](uint64_t seed) { return ElasticJob(seed).Run(); });
  for (const char* kind : {"crashed workers", "fenced workers", "entries at a boundary",
                           "entries into an empty job", "added workers", "workers that left"}) {
    EXPECT_GT(fired[kind], 0) << kind;
  }
}

// All workers die before rank 0's first values are in, so rounds pile up across a barrier.
TEST(Simulator, ANewcomerStaysOutOfRoundsThatWaitedForTheFirstValues) {
  Outcome outcome = ElasticJob(5509).Run();
  EXPECT_GT(outcome.tally["entries into an empty job"], 0);
  EXPECT_GT(outcome.tally["entries at a boundary"], 0);
}

}  // namespace
}  // namespace kvtrain::sim

#include <memory>

#include "tests/sim/cluster.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

// Value i of the key counts the pushes of worker i % workers, so every pull shows, chunk by chunk,
// how many of each worker's pushes have been applied.
class CountingJob {
 public:
  CountingJob(uint64_t seed, proto::KeySpec::Mode mode) : seed_(seed), mode_(mode), random_(seed) {
    staleness_ = static_cast<float>(random_.Below(4));
    totals_.resize(PickWorkers(seed, 2));
    started_.resize(totals_.size());
    for (float& total : totals_) total = static_cast<float>(random_.Below(25));
  }

  Outcome Run() {
    std::vector<Script> scripts(totals_.size());
    for (size_t rank = 0; rank < scripts.size(); ++rank) {
      Script& script = scripts[rank];
      script.DeclareKey("counts", Floats(kValues));
      for (int step = 1; step <= static_cast<int>(totals_[rank]); ++step) {
        script.Add(Step(rank, static_cast<float>(step)));
      }
      script.Control(proto::Request::JOIN);
      const auto out = std::make_shared<Floats>(kValues);
      script.Add({[=](Catalog& catalog) { return catalog.Pull("counts", *out, {}); },
                  [this, out](Operation& /*pull*/) {
                    for (size_t i = 0; i < kValues; ++i)
                      ASSERT_EQ((*out)[i], totals_[i % totals_.size()]);
                  }});
    }
    return Simulate(
        seed_, {.mode = mode_,
                .options = {.staleness = static_cast<uint64_t>(staleness_), .chunk_bytes = 1024},
                .workers = scripts.size(),
                .write_script = [&](size_t rank, bool /*late*/, Script& script) {
                  script = scripts[rank];
                }});
  }

  // The most steps by which a pull was behind another worker's pushes, beyond the staleness.
  float worst_excess() const { return worst_excess_; }

 private:
  static constexpr size_t kValues = 700;

  Call Step(size_t rank, float step) {
    const auto out = random_.Below(3) == 0 ? nullptr : std::make_shared<Floats>(kValues);
    const auto start = [this, rank, out](Catalog& catalog) {
      Floats gradient(kValues);
      for (size_t i = rank; i < kValues; i += totals_.size()) gradient[i] = -1;
      ++started_[rank];
      EXPECT_OK(catalog.SetOptimizer(optim::SGD{.lr = 1}, {}));
      return catalog.Push("counts", gradient, {}, out ? std::optional<Tensor>(*out) : std::nullopt);
    };
    const auto check = [this, rank, step, out](Operation& /*push*/) {
      for (size_t i = 0; out && i < kValues; ++i) {
        const size_t owner = i % totals_.size();
        const float applied = (*out)[i];
        ASSERT_LE(applied, started_[owner]);
        ASSERT_TRUE(owner != rank || applied == step) << applied << " of its own " << step;
        worst_excess_ =
            std::max(worst_excess_, std::min(step - staleness_, totals_[owner]) - applied);
      }
    };
    return {start, check, random_.Below(2) == 0};
  }

  const uint64_t seed_;
  const proto::KeySpec::Mode mode_;
  Random random_;
  float staleness_ = 0;
  Floats totals_;
  Floats started_;
  float worst_excess_ = 0;
};

TEST(Simulator, AsyncAppliesEveryPushOnceAndWaitsForNobody) {
  float worst_excess = 0;
  ForManySeeds([&](uint64_t seed) {
    CountingJob job(seed, proto::KeySpec::ASYNC);
    Outcome outcome = job.Run();
    worst_excess = std::max(worst_excess, job.worst_excess());
    return outcome;
  });
  EXPECT_GT(worst_excess, 0);
}

TEST(Simulator, SspAlsoKeepsItsBound) {
  ForManySeeds([](uint64_t seed) {
    CountingJob job(seed, proto::KeySpec::SSP);
    Outcome outcome = job.Run();
    EXPECT_EQ(job.worst_excess(), 0);
    return outcome;
  });
}

}  // namespace
}  // namespace kvtrain::sim

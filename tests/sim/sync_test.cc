#include <array>
#include <memory>

#include "kvstore/client/row_operation.h"
#include "tests/sim/cluster.h"
#include "tests/sim/reference.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

constexpr size_t kTableDim = 3;

// Generates a synchronous job from a seed: keys of every codec and a table, and workers that run
// out of data at different steps. Every pull must match the reference, bit for bit.
class SyncJob {
 public:
  explicit SyncJob(uint64_t seed)
      : seed_(seed),
        random_(seed),
        weighted_(Chance(2)),
        scripts_(PickWorkers(seed, 1)),
        steps_taken_(scripts_.size()) {
    for (uint64_t i = 0, count = 1 + random_.Below(3); i < count; ++i) AddKey(std::to_string(i));
    for (Script& script : scripts_) {
      script.DeclareTable("t", {.dim = kTableDim, .init = TableOptions::Init::kZeros});
    }
    for (uint64_t epochs = 1 + random_.Below(3); epochs > 0; --epochs) AddEpoch(epochs == 1);
  }

  Outcome Run() {
    return Simulate(seed_, {.options = {.chunk_bytes = 2048},
                            .workers = scripts_.size(),
                            .write_script = [this](size_t rank, bool /*late*/, Script& script) {
                              script = scripts_[rank];
                            }});
  }

 private:
  struct DenseKey {
    std::string name;
    Compression compression;
    std::optional<optim::Optimizer> optimizer;
    ReferenceKey reference;
  };

  bool Chance(uint64_t one_in) { return random_.Below(one_in) == 0; }

  // Each worker's rate falls with its own steps, which tests whose settings a round uses.
  static optim::Optimizer AtStep(optim::Optimizer optimizer, uint64_t steps) {
    optim::LearningRate(optimizer) = 1 / static_cast<double>(10 + steps);
    return optimizer;
  }

  void AddKey(const std::string& name) {
    using Type = Compression::Type;
    const std::array<std::pair<Type, Codec>, 7> codecs = {{
        {Type::kNone, {Encoding::kFloat32}},
        {Type::kTwoBit, {Encoding::kTwoBit, 0.5, -0.5}},
        {Type::kTwoBitAuto, {Encoding::kTwoBitAuto}},
        {Type::kTwoBitAuto, {Encoding::kTwoBitAuto}},
        {Type::kTopK, {Encoding::kTopK}},
        {Type::kBFloat16, {Encoding::kBFloat16}},
        {Type::kFloat16, {Encoding::kFloat16}},
    }};
    const std::array<std::optional<optim::Optimizer>, 3> optimizers = {
        std::nullopt, optim::SGD{.momentum = 0.9}, optim::Adam{}};
    const auto& [type, codec] = codecs[random_.Below(codecs.size())];
    const size_t size = Chance(4) ? random_.Below(3) : 500 + random_.Below(2000);
    const Floats first = RandomFloats(size, random_.Bits());
    keys_.push_back({name, {type}, optimizers[random_.Below(3)], ReferenceKey(first, codec)});
    for (size_t rank = 0; rank < scripts_.size(); ++rank) {
      scripts_[rank].DeclareKey(name, rank == 0 ? first : Floats(size, 9));
    }
  }

  void AddEpoch(bool last) {
    std::vector<uint64_t> batches(scripts_.size());
    for (uint64_t& count : batches) count = random_.Below(8);
    for (uint64_t step = 0; step < *std::max_element(batches.begin(), batches.end()); ++step) {
      std::vector<size_t> ranks;
      for (size_t rank = 0; rank < batches.size(); ++rank) {
        if (step < batches[rank]) ranks.push_back(rank);
      }
      AddStep(ranks);
    }
    // Workers may also just leave when they run out.
    if (last && Chance(3)) return;
    for (Script& script : scripts_) {
      script.Control(proto::Request::JOIN);
      for (const DenseKey& key : keys_) script.Add(PullOf(key, /*exact=*/Chance(2)));
      script.Add({[](Catalog& catalog) { return catalog.PullAllRows("t", proto::Pull::ROW_COUNT); },
                  [rows = table_.size()](Operation& count) {
                    EXPECT_EQ(static_cast<RowOperation&>(count).row_count(), rows);
                  }});
    }
  }

  void AddStep(const std::vector<size_t>& ranks) {
    uint64_t max_steps = 0;
    for (const size_t rank : ranks) max_steps = std::max(max_steps, ++steps_taken_[rank]);
    // A worker's first optimizer is no change, so that of the last round still holds.
    if (max_steps == 1) max_steps = last_max_steps_;
    last_max_steps_ = max_steps;
    std::map<size_t, std::vector<std::vector<Call>>> calls;
    for (DenseKey& key : keys_) {
      const std::vector<ReferencePush> pushes = MakePushes(ranks, key.reference.visible().size());
      key.reference.Round(pushes,
                          key.optimizer ? AtStep(*key.optimizer, max_steps) : key.optimizer);
      for (const ReferencePush& push : pushes) calls[push.rank].push_back(DenseCalls(key, push));
    }
    const std::vector<ReferencePush> pushes = MakePushes(ranks, std::nullopt);
    table_.Round(pushes, AtStep(optim::Adam{}, max_steps));
    const std::optional<double> square =
        Chance(3) ? std::optional(SquaredNorm(pushes)) : std::nullopt;
    for (const ReferencePush& push : pushes) calls[push.rank].push_back(TableCalls(push, square));

    const bool barrier = Chance(6);
    for (auto& [rank, by_key] : calls) {
      // Workers take the keys in different orders.
      std::rotate(by_key.begin(), by_key.begin() + static_cast<int>(random_.Below(by_key.size())),
                  by_key.end());
      for (const std::vector<Call>& of_key : by_key) {
        for (const Call& call : of_key) scripts_[rank].Add(call);
      }
      scripts_[rank].calls.back().waits = Chance(3);
      if (barrier) scripts_[rank].Control(proto::Request::BARRIER);
    }
  }

  // Without a size, the pushes are for the table.
  std::vector<ReferencePush> MakePushes(const std::vector<size_t>& ranks,
                                        std::optional<size_t> size) {
    std::vector<ReferencePush> pushes(ranks.size());
    for (size_t i = 0; i < ranks.size(); ++i) {
      ReferencePush& push = pushes[i];
      push.rank = ranks[i];
      if (weighted_) push.weight = static_cast<double>(1 + random_.Below(64));
      if (!size) push.ids = RandomIds();
      if (Chance(6)) continue;
      push.gradient = RandomFloats(size.value_or(push.ids.size() * kTableDim), random_.Bits());
    }
    return pushes;
  }

  Ids RandomIds() {
    Ids ids(random_.Below(12));
    for (uint64_t& id : ids) id = Scramble(random_.Below(20));
    return ids;
  }

  // A call that fills a fresh output, which must then be `expected`.
  template <typename Start>
  static Call Expecting(const Floats& expected, Start start) {
    const auto out = std::make_shared<Floats>(expected.size(), NAN);
    return {[=](Catalog& catalog) { return start(catalog, Tensor(*out)); },
            [=](Operation& pull) { EXPECT_TRUE(SameBits(*out, expected)) << pull.Label(); }};
  }

  static Call PullOf(const DenseKey& key, bool exact) {
    return Expecting(
        exact ? key.reference.exact() : key.reference.visible(),
        [=, name = key.name, compression = key.compression](Catalog& catalog, Tensor out) {
          EXPECT_OK(catalog.SetCompression(compression, {name}));
          return catalog.Pull(name, out, {.exact = exact});
        });
  }

  std::vector<Call> DenseCalls(const DenseKey& key, const ReferencePush& push) {
    const PushOptions options{static_cast<int>(random_.Below(3)), push.weight};
    const auto start = [=, name = key.name, compression = key.compression,
                        optimizer = key.optimizer, steps = steps_taken_[push.rank]](
                           Catalog& catalog, std::optional<Tensor> out) {
      EXPECT_OK(catalog.SetCompression(compression, {name}));
      EXPECT_OK(optimizer ? catalog.SetOptimizer(AtStep(*optimizer, steps), {name})
                          : absl::OkStatus());
      return catalog.Push(name, push.gradient, options, out);
    };
    if (push.gradient && Chance(4)) return StagedCalls(key, push, options);
    if (Chance(2)) return {Expecting(key.reference.visible(), start)};
    const Call push_only{[=](Catalog& catalog) { return start(catalog, std::nullopt); }};
    if (Chance(2)) return {push_only};
    return {push_only, PullOf(key, /*exact=*/Chance(4))};
  }

  // The optimizer's settings change between the stage and the push. Its kind, which the codec
  // follows, is known by the first stage.
  std::vector<Call> StagedCalls(const DenseKey& key, const ReferencePush& push,
                                const PushOptions& options) {
    const Call stage{[=, name = key.name, compression = key.compression, optimizer = key.optimizer,
                      is_first = steps_taken_[push.rank] == 1](Catalog& catalog) {
      EXPECT_OK(catalog.SetCompression(compression, {name}));
      EXPECT_OK(optimizer && is_first ? catalog.SetOptimizer(AtStep(*optimizer, 1), {name})
                                      : absl::OkStatus());
      return catalog.Stage(name, *push.gradient, options.priority);
    }};
    const auto complete = [=, name = key.name, optimizer = key.optimizer,
                           steps = steps_taken_[push.rank]](Catalog& catalog, Tensor out) {
      EXPECT_OK(optimizer ? catalog.SetOptimizer(AtStep(*optimizer, steps), {name})
                          : absl::OkStatus());
      return catalog.PushStaged(name, options, 1, out);
    };
    return {stage, Expecting(key.reference.visible(), complete)};
  }

  // The squared norm of the sum of a table's round.
  static double SquaredNorm(const std::vector<ReferencePush>& pushes) {
    double total_weight = 0;
    for (const ReferencePush& push : pushes) total_weight += push.weight.value_or(0);
    std::map<std::pair<uint64_t, size_t>, double> sums;
    for (const ReferencePush& push : pushes) {
      const double fraction = push.weight ? *push.weight / total_weight : 1;
      for (size_t i = 0; push.gradient && i < push.gradient->size(); ++i) {
        sums[{push.ids[i / kTableDim], i % kTableDim}] += fraction * (*push.gradient)[i];
      }
    }
    double square = 0;
    for (const auto& [place, sum] : sums) square += sum * sum;
    return square;
  }

  // With `square`, the round is first measured, and must have that squared norm.
  std::vector<Call> TableCalls(const ReferencePush& push, std::optional<double> square) {
    const PushOptions options{.weight = push.weight};
    const bool staged = square && push.gradient;
    std::vector<Call> calls;
    if (staged) {
      calls.push_back({[=](Catalog& catalog) {
        return catalog.Stage("t", RowSparse{push.ids, *push.gradient}, 0);
      }});
    }
    if (square) {
      const auto found = std::make_shared<double>(NAN);
      calls.push_back(
          {[=](Catalog& catalog) { return catalog.MeasureStaged("t", options, 1, *found); },
           [=](Operation& /*measurement*/) { EXPECT_NEAR(*found, *square, 1e-5 * *square); }});
    }
    calls.push_back({[=, steps = steps_taken_[push.rank]](Catalog& catalog) {
      EXPECT_OK(catalog.SetOptimizer(AtStep(optim::Adam{}, steps), {"t"}));
      if (staged) return catalog.PushStaged("t", options, 1, std::nullopt);
      std::optional<RowSparse> rows;
      if (push.gradient) rows = RowSparse{push.ids, *push.gradient};
      return catalog.PushRows("t", rows, options);
    }});
    const Ids ids = RandomIds();
    calls.push_back(Expecting(table_.Rows(ids), [=](Catalog& catalog, Tensor out) {
      return catalog.PullRows("t", ids, out, {}, true);
    }));
    return calls;
  }

  const uint64_t seed_;
  Random random_;
  const bool weighted_;
  std::vector<Script> scripts_;
  std::vector<uint64_t> steps_taken_;
  uint64_t last_max_steps_ = 1;
  std::vector<DenseKey> keys_;
  ReferenceTable table_{kTableDim};
};

TEST(Simulator, SyncPullsMatchTheSequentialReference) {
  Tally fired = ForManySeeds([](uint64_t seed) { return SyncJob(seed).Run(); });
  for (const char* kind : {"handovers", "handovers cut short", "takeovers with a backlog"}) {
    EXPECT_GT(fired[kind], 0) << kind;
  }
}

TEST(Simulator, ASeedReplaysExactly) {
  EXPECT_EQ(SyncJob(7).Run().trace, SyncJob(7).Run().trace);
  EXPECT_NE(SyncJob(7).Run().trace, SyncJob(8).Run().trace);
}

}  // namespace
}  // namespace kvtrain::sim

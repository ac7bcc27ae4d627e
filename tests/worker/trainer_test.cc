#include "worker/trainer.h"

#include "tests/kernels/devices.h"
#include "tests/support/distant_compute.h"
#include "tests/support/files.h"
#include "tests/support/job.h"

namespace kvtrain {
namespace {

Data Images(uint32_t train, uint32_t valid) {
  const Scratchpad pad;
  return Must(LoadData(
      {.train = WriteImages(pad, "a", train, 1), .valid = WriteImages(pad, "b", valid, 2)}));
}

Data Sparse(size_t train, size_t valid, size_t classes) {
  const Scratchpad pad;
  return Must(LoadData({.train = pad.Write("a.libsvm", SparseExamples(train, classes, 1)),
                        .valid = pad.Write("b.libsvm", SparseExamples(valid, classes, 2))}));
}

// Rank 0's result. The workers share `compute`.
TrainResult TrainOn(Compute& compute, const Job& job, const Data& data, TrainOptions options) {
  options.recipe = Must(ChooseRecipe({options.recipe.model}, data.train.is_sparse(), false));
  TrainResult first;
  RunJob(job, [&](KVStore& kv) {
    TrainObserver silent;
    absl::StatusOr<TrainResult> result = Train(options, data, compute, kv, silent);
    ASSERT_OK(result);
    if (kv.rank() == 0) first = *std::move(result);
  });
  return first;
}

TrainResult TrainOnCpu(const Job& job, const Data& data, const TrainOptions& options) {
  return TrainOn(*cpu::MakeCompute(1), job, data, options);
}

Floats AllWeights(const TrainResult& result) {
  Floats all;
  for (const NamedTensor& tensor : result.model) {
    if (const auto* values = std::get_if<Floats>(&tensor.values)) {
      all.insert(all.end(), values->begin(), values->end());
    }
  }
  EXPECT_FALSE(all.empty());
  return all;
}

float LargestGap(const Floats& a, const Floats& b) {
  float largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const float gap = std::abs(a[i] - b.at(i));
    largest = std::isnan(gap) ? INFINITY : std::max(largest, gap);
  }
  return largest;
}

// Rounding can tip an input of a ReLU across 0, which changes an example's whole gradient.
// That would strike one seed, while a wrong batch or weight would strike all; hence the median.
TEST(Trainer, TwoWorkersOf64MatchOneOf128OverTwentySteps) {
  for (const Data& data : {Images(20 * 128, 10), Sparse(20 * 128, 10, 3)}) {
    Floats gaps;
    for (uint64_t seed = 0; seed < 3; ++seed) {
      const TrainResult two =
          TrainOnCpu({.workers = 2}, data, {.epochs = 1, .batch_size = 64, .seed = seed});
      const TrainResult one =
          TrainOnCpu({.workers = 1}, data, {.epochs = 1, .batch_size = 128, .seed = seed});
      ASSERT_EQ(one.last_epoch.step, 20);
      gaps.push_back(LargestGap(AllWeights(two), AllWeights(one)));
    }
    std::sort(gaps.begin(), gaps.end());
    EXPECT_LT(gaps[1], 1e-5) << testing::PrintToString(gaps);
  }
}

TEST(Trainer, AThousandAndOneExamplesCountAsThatOnAnyNumberOfWorkers) {
  const Data data = Sparse(1001, 1001, 2);
  for (const int workers : {1, 3, 8}) {
    // All three take the same examples in each step, and so learn the same model.
    const TrainOptions options{.epochs = 2, .batch_size = static_cast<size_t>(48 / workers)};
    const EpochReport report = TrainOnCpu({.workers = workers}, data, options).last_epoch;
    EXPECT_EQ(report.train_examples, 2002);
    EXPECT_EQ(report.valid.value().examples, 1001);
    EXPECT_EQ(report.valid.value().auc, 1);
  }
}

TEST(Trainer, LearnsInEveryMode) {
  for (const char* type : {"dist_sync", "dist_async", "dist_ssp"}) {
    const Job job{.workers = 2, .type = type};
    EXPECT_GT(TrainOnCpu(job, Sparse(600, 200, 5), {.epochs = 2}).last_epoch.valid->accuracy, 0.95);
    EXPECT_GT(TrainOnCpu(job, Images(600, 200), {.recipe = {"linear"}, .epochs = 4})
                  .last_epoch.valid->accuracy,
              0.95);
  }
}

TEST(Trainer, ExportsOnlyTrainedRowsUnderSortedSignedIds) {
  const Scratchpad pad;
  const Data data = Must(LoadData({
      .train = pad.Write("a.libsvm",
                         "0 0:1 16777217:1 9007199254740993:1\n"
                         "1 2:1 4294967298:1 18446744073709551615:1\n"),
      .valid = pad.Write("b.libsvm", "1 77:1 2:1\n"),
  }));
  const TrainResult result = TrainOnCpu({}, data, {.epochs = 1});
  EXPECT_THAT(std::get<std::vector<int64_t>>(result.model.at(0).values),
              ElementsAre(-1, 0, 2, (1 << 24) + 1, (1LL << 32) + 2, (1LL << 53) + 1));
  // Each row has had one Adagrad step, on a gradient of 1/4.
  const double step = 0.1 * 0.25 / (0.25 + 1e-4);
  EXPECT_TRUE(Close(std::get<Floats>(result.model.at(1).values),
                    std::vector{step, -step, step, -step, step, -step}, 1e-6));
}

TEST(Trainer, WorkersWithDifferentPlansAreRefused) {
  const Data data = Sparse(100, 10, 2);
  const std::unique_ptr<Compute> compute = cpu::MakeCompute(1);
  RunJob({.workers = 2, .may_fail = true}, [&](KVStore& kv) {
    TrainObserver silent;
    const TrainOptions options{.recipe = Must(ChooseRecipe({}, true, false)),
                               .seed = static_cast<uint64_t>(kv.rank())};
    const absl::Status status = Train(options, data, *compute, kv, silent).status();
    EXPECT_ERROR(status, "differ from worker 0's");
    kv.abort(status);
  });
}

TEST(Trainer, NothingReachesAroundTheDeviceBoundary) {
  const Data data = Images(300, 50);
  DistantCompute distant;
  for (const char* name : {"none", "2bit-auto", "fp16"}) {
    const TrainOptions options{.compression = Must(Compression::named(name)), .epochs = 2};
    EXPECT_TRUE(SameBits(AllWeights(TrainOn(distant, {.workers = 2}, data, options)),
                         AllWeights(TrainOnCpu({.workers = 2}, data, options))));
  }
}

class Training : public OnEveryDevice {};
KVTRAIN_ON_EVERY_DEVICE(Training);

TEST_P(Training, TheMlpLearnsWithEveryCodec) {
  const Data data = Images(1000, 200);
  for (const char* name : {"none", "2bit", "2bit-auto", "bf16", "fp16"}) {
    const TrainOptions options{.compression = Must(Compression::named(name, 0.02)), .epochs = 6};
    const Job job{.workers = 2, .options = {.on_warning = [](const std::string& /*text*/) {}}};
    EXPECT_GT(TrainOn(*compute_, job, data, options).last_epoch.valid->accuracy, 0.95) << name;
  }
}

}  // namespace
}  // namespace kvtrain

#include "worker/train/trainer.h"

#include <numeric>
#include <set>

#include "tests/kernels/devices.h"
#include "tests/support/distant_compute.h"
#include "tests/support/files.h"
#include "tests/support/generated_clicks.h"
#include "tests/support/job.h"
#include "tests/worker/training_runs.h"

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

Data Clicks(size_t train, size_t valid) {
  const Scratchpad pad;
  return Must(
      LoadData({.train = pad.Write("criteo", GeneratedClicks(1, train)),
                .valid = pad.Write("valid", GeneratedClicks(2, valid)),
                .ignore = "c5,c6,c11,c12,c17,c18,c23,c24,i2,i3,i4,i5,i6,i7,i8,i9,i10,i11"}));
}

OpenComputes Named(const std::string& device, bool force_nccl = false) {
  return [=] { return Must(OpenComputeGroup(device, 1, force_nccl)); };
}

OpenComputes Distant(size_t count) {
  return [=] { return MakeDistantGroup(count); };
}

WorkerRun TrainOn(const OpenComputes& open, const Job& job, const Data& data,
                  TrainOptions options) {
  options.recipe = Must(ChooseRecipe({options.recipe.model}, data, options.batch_size));
  return RunUndisturbed(job.workers, data, options, job, open);
}

WorkerRun TrainOnCpu(const Job& job, const Data& data, const TrainOptions& options) {
  return TrainOn(Named("cpu"), job, data, options);
}

Floats AllWeights(const WorkerRun& result) {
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
      const WorkerRun two =
          TrainOnCpu({.workers = 2}, data, {.length = {1}, .batch_size = 64, .seed = seed});
      const WorkerRun one =
          TrainOnCpu({.workers = 1}, data, {.length = {1}, .batch_size = 128, .seed = seed});
      ASSERT_EQ(one.step, 20);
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
    const TrainOptions options{.length = {2}, .batch_size = static_cast<size_t>(48 / workers)};
    const WorkerRun result = TrainOnCpu({.workers = workers}, data, options);
    EXPECT_EQ(result.summary["train_examples"], 2002);
    EXPECT_EQ(result.summary["valid_examples"], 1001);
    EXPECT_EQ(result.summary["auc"].get<double>(), 1);
  }
}

TEST(Trainer, LearnsInEveryMode) {
  for (const char* type : {"dist_sync", "dist_async", "dist_ssp"}) {
    const Job job{.workers = 2, .type = type};
    EXPECT_GT(
        TrainOnCpu(job, Sparse(600, 200, 5), {.length = {2}}).summary["accuracy"].get<double>(),
        0.95);
    EXPECT_GT(TrainOnCpu(job, Images(600, 200), {.recipe = {"linear"}, .length = {4}})
                  .summary["accuracy"]
                  .get<double>(),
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
  const WorkerRun result = TrainOnCpu({}, data, {.length = {1}});
  EXPECT_THAT(std::get<std::vector<int64_t>>(result.model.at(0).values),
              ElementsAre(-1, 0, 2, (1 << 24) + 1, (1LL << 32) + 2, (1LL << 53) + 1));
  // Each row has had one Adagrad step, on a gradient of 1/4.
  const double step = 0.1 * 0.25 / (0.25 + 1e-4);
  EXPECT_TRUE(Close(std::get<Floats>(result.model.at(1).values),
                    std::vector{step, -step, step, -step, step, -step}, 1e-6));
}

TEST(Trainer, WorkersWithDifferentSettingsAreRefused) {
  const Scratchpad pad;
  const Data data = Sparse(100, 10, 2);
  RunJob({.workers = 2}, [&](KVStore& kv) {
    const TrainOptions options{.recipe = Must(ChooseRecipe({}, data, 64)),
                               .seed = static_cast<uint64_t>(kv.rank()),
                               .folder = {pad.Path("run")}};
    EXPECT_ERROR(ModelTrainer(options, data, *OpenCpu(), kv).Run(),
                 "--seed is 0 on worker 0 and 1 on worker 1");
  });
}

TEST(Trainer, EveryModelKeepsTheRulesOfAGpu) {
  const Data images = Images(300, 50);
  const auto check = [](const Data& data, const char* model, const char* compression) {
    const TrainOptions options{{model}, Must(Compression::named(compression)), {/*epochs=*/2}};
    EXPECT_TRUE(SameBits(AllWeights(TrainOn(Distant(1), {.workers = 2}, data, options)),
                         AllWeights(TrainOnCpu({.workers = 2}, data, options))))
        << model << " with " << compression;
  };
  for (const char* compression : {"none", "2bit-auto", "fp16"}) check(images, "mlp", compression);
  check(images, "cnn", "2bit-auto");
  check(Sparse(300, 50, 3), "linear", "none");
  for (const char* model : {"fm", "deepfm", "dlrm", "dcn"})
    check(Clicks(200, 50), model, "2bit-auto");
}

// The last batch has 2 examples, which leaves one of the three without any.
TEST(Trainer, ThreeGpusDivideEachBatchAndLearnWhatOneDoes) {
  const Scratchpad pad;
  const std::string smooth = pad.Write("smooth.txtpb", R"(
      layer { conv { channels: 3 kernel: 3 activation: TANH } }
      layer { dropout {} }
      layer { dense {} })");
  for (const auto& [data, model] : {std::pair{Images(4 * 64 + 2, 50), smooth},
                                    {Sparse(4 * 64 + 2, 50, 3), "linear"},
                                    {Clicks(4 * 64 + 2, 50), "fm"}}) {
    const TrainOptions options{.recipe = {model}, .length = {2}};
    const WorkerRun one = TrainOnCpu({}, data, options);
    const WorkerRun three = TrainOn(Distant(3), {}, data, options);
    EXPECT_LT(LargestGap(AllWeights(three), AllWeights(one)), 1e-5);
    EXPECT_NEAR(three.summary["train_loss"].get<double>(), one.summary["train_loss"].get<double>(),
                1e-6);
    EXPECT_NEAR(three.summary["loss"].get<double>(), one.summary["loss"].get<double>(), 1e-6);
    // It pushes once, not once for each GPU.
    EXPECT_LT(three.summary["bytes_pushed"].get<double>(),
              2 * one.summary["bytes_pushed"].get<double>());
  }
}

TEST(Trainer, RunningStatisticsAreTheMeanOverWorkersAndGpusByTheirExamples) {
  const Scratchpad pad;
  const Data data = Images(50, 10);
  // With this momentum, a copy's running mean is that of the one batch that it gets.
  const TrainOptions options{
      .recipe = {pad.Write("bn.txtpb", "layer { batch_norm { momentum: 1 } } layer { dense {} }")},
      .length = {1},
      .batch_size = 33};
  const double mean =
      std::accumulate(data.train.pixels.begin(), data.train.pixels.end(), 0.0) / (255.0 * 50 * 64);
  // The third worker gets no examples.
  const WorkerRun result = TrainOn(Distant(2), {.workers = 3}, data, options);
  ASSERT_EQ(result.model.at(2).name, "bn1.running_mean");
  EXPECT_TRUE(Close(std::get<Floats>(result.model[2].values), std::vector{mean}, 1e-6));
}

class Training : public OnEveryDevice {};
KVTRAIN_ON_EVERY_DEVICE(Training);

TEST_P(Training, TheMlpLearnsWithEveryCodec) {
  const Data data = Images(1000, 200);
  for (const char* name : {"none", "2bit", "2bit-auto", "bf16", "fp16"}) {
    const TrainOptions options{.compression = Must(Compression::named(name, 0.02)), .length = {6}};
    const Job job{.workers = 2, .options = {.on_warning = [](const std::string& /*text*/) {}}};
    EXPECT_GT(TrainOn(Named(GetParam()), job, data, options).summary["accuracy"].get<double>(),
              0.95)
        << name;
  }
}

TEST_P(Training, TheCnnAndTheLinearModelLearnAndGiveTheSameBitsOnAnyNumberOfServers) {
  for (const auto& [data, model] :
       {std::pair{Images(600, 200), "cnn"}, {Sparse(600, 200, 5), "linear"}}) {
    const TrainOptions options{.recipe = {model}, .length = {3}, .batch_size = 32};
    const WorkerRun one = TrainOn(Named(GetParam()), {.workers = 2, .servers = 1}, data, options);
    const WorkerRun two = TrainOn(Named(GetParam()), {.workers = 2, .servers = 3}, data, options);
    EXPECT_GT(one.summary["accuracy"].get<double>(), 0.95) << model;
    EXPECT_TRUE(SameBits(AllWeights(one), AllWeights(two))) << model;
  }
}

TEST_P(Training, ModelsWithFactorsFindWhatOnlyTwoColumnsTogetherShow) {
  const Data data = Clicks(6000, 2000);
  const auto train = [&](const char* model, int servers) {
    const Compression small{Compression::Type::kTwoBitAuto};
    const TrainOptions options{
        .recipe = {model}, .compression = small, .length = {2}, .tables = {.compression = small}};
    return TrainOn(Named(GetParam()), {.workers = 2, .servers = servers}, data, options);
  };
  const double linear = train("linear", 1).summary["auc"].get<double>();
  for (const char* model : {"fm", "deepfm", "dlrm"}) {
    EXPECT_GT(train(model, 1).summary["auc"].get<double>(), linear + 0.03) << model;
  }
  for (const char* model : {"deepfm", "dcn"})
    EXPECT_TRUE(SameBits(AllWeights(train(model, 1)), AllWeights(train(model, 3)))) << model;
}

TEST_P(Training, DropoutDiffersBySeedRankAndStepAndByNothingElse) {
  const Data data = Images(64, 10);
  const std::vector<size_t> batch = {1, 2, 3, 4};
  const Recipe recipe = Must(ChooseRecipe({"cnn"}, data, batch.size()));
  const std::array computes = {Named(GetParam())(), Named(GetParam())()};
  std::array<std::vector<double>, 2> losses;
  RunJob({.workers = 2}, [&](KVStore& kv) {
    // The weights stay those of the first model, so only the mask can change a loss.
    ASSERT_OK(kv.set_optimizer(optim::SGD{.lr = 0}));
    for (const uint64_t seed : {0, 1}) {
      const auto model = Must(MakeModel(recipe, {kv, *computes[kv.rank()], 4, batch.size(), seed}));
      for (const uint64_t step : {5, 6, 5}) {
        losses[kv.rank()].push_back(Must(model->Step(data.train, batch, step)));
      }
    }
  });
  EXPECT_EQ(losses[0][0], losses[0][2]);
  EXPECT_THAT((std::set{losses[0][0], losses[0][1], losses[0][3], losses[1][0]}),
              testing::SizeIs(4));
}

TEST_P(Training, ConcurrentPredictionsEqualSerialOnes) {
  const Data data = Images(64, 10);
  const std::unique_ptr<ComputeGroup> computes = Named(GetParam())();
  RunJob({}, [&](KVStore& kv) {
    // Two threads share each model, and the two models share the device.
    const Recipe recipe = Must(ChooseRecipe({"cnn"}, data, 8));
    const std::array models = {Must(MakeModel(recipe, {kv, *computes, 4, 8, 0})),
                               Must(MakeModel(recipe, {kv, *computes, 4, 8, 0}))};
    const auto predict = [&](size_t thread) {
      std::vector<size_t> examples(5 + thread);
      std::iota(examples.begin(), examples.end(), 8 * thread);
      Floats logits(4 * examples.size(), NAN);
      EXPECT_OK(models[thread % 2]->Predict(data.train, examples, logits.data()));
      return logits;
    };
    const std::array serial = {predict(0), predict(1), predict(2), predict(3)};
    InParallel(4, [&](int thread) {
      for (int i = 0; i < 20; ++i) ASSERT_EQ(predict(thread), serial[thread]);
    });
  });
}

class GpuTraining : public OnEveryDevice {};
KVTRAIN_ON_THE_GPU(GpuTraining);

TEST_P(GpuTraining, NcclWithOneGpuChangesNoBit) {
  const Data data = Images(300, 50);
  const TrainOptions options{.recipe = {"cnn"}, .length = {2}};
  EXPECT_TRUE(SameBits(AllWeights(TrainOn(Named("cuda", true), {}, data, options)),
                       AllWeights(TrainOn(Named("cuda"), {}, data, options))));
}

TEST_P(GpuTraining, TwoGpusLearnWhatOneDoes) {
  if (const auto second = OpenCompute("cuda:1", 1); !second.ok()) GTEST_SKIP() << second.status();
  const Data data = Images(4 * 64 + 1, 50);
  const TrainOptions options{.recipe = {"linear"}, .length = {2}};
  EXPECT_LT(LargestGap(AllWeights(TrainOn(Named("cuda:0,1"), {}, data, options)),
                       AllWeights(TrainOn(Named("cuda"), {}, data, options))),
            1e-5);
}

}  // namespace
}  // namespace kvtrain

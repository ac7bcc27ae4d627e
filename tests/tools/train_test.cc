#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

class TrainCommand : public testing::Test {
 protected:
  // Returns the run's folder.
  std::string Train(const Args& args) {
    std::string folder = pad_.Path("run" + std::to_string(++runs_));
    Program train(Args{"train", "--job-dir", folder} + args);
    EXPECT_EQ(train.Wait(), 0) << train.err();
    EXPECT_THAT(train.Family(), IsEmpty());
    output_ = train.out();
    return folder + "/";
  }

  std::string ModelOf(const Args& args) {
    std::string model = ReadFile(Train(args) + "model.safetensors");
    EXPECT_NE(model, "");
    return model;
  }

  const Scratchpad pad_;
  const Args images_ = {"--train", WriteImages(pad_, "a", 1001, 1), "--epochs=3"};
  const Args sparse_ = {"--train", pad_.Write("a.libsvm.gz", Gzip(SparseExamples(1001, 2, 1))),
                        "--valid", pad_.Write("b.libsvm", SparseExamples(300, 2, 2)), "--epochs=3"};
  int runs_ = 0;
  std::string output_;
};

TEST_F(TrainCommand, FashionMnistTrainsAsWellOnAFourteenthOfTheBytes) {
  const std::string folder = "/usr/share/datasets/fashion-mnist/";
  const Args args = {"--model=mlp",
                     "--train",
                     folder + "train-images-idx3-ubyte.gz",
                     "--valid",
                     folder + "t10k-images-idx3-ubyte.gz",
                     "--workers=2",
                     "--servers=2"};
  const nlohmann::json whole = ReadJson(Train(args) + "summary.json");
  const nlohmann::json small =
      ReadJson(Train(args + Args{"--compression=2bit-auto"}) + "summary.json");
  EXPECT_GE(whole["accuracy"], 0.88);
  EXPECT_GE(small["accuracy"], 0.88);
  EXPECT_EQ(small["train_examples"], 600'000);
  EXPECT_EQ(small["valid_examples"], 10'000);
  for (const char* bytes : {"bytes_pushed", "bytes_pulled"}) {
    EXPECT_GE(whole[bytes].get<double>() / small[bytes].get<double>(), 14) << bytes;
  }
}

TEST_F(TrainCommand, ASyncRunGivesTheSameBytesTwiceAndOnOneAndThreeServers) {
  for (const Args& args : {images_, images_ + Args{"--compression=2bit-auto"},
                           images_ + Args{"--model=cnn"}, sparse_}) {
    const std::string model = ModelOf(args + Args{"-n", "3", "-s", "1"});
    EXPECT_TRUE(ModelOf(args + Args{"-n", "3", "-s", "1"}) == model);
    EXPECT_TRUE(ModelOf(args + Args{"-n", "3", "-s", "3"}) == model);
    EXPECT_FALSE(ModelOf(args + Args{"-n", "3", "-s", "1", "--seed=1"}) == model);
  }
}

TEST_F(TrainCommand, EmbeddedGivesTheSameModelAsOneWorkerProcess) {
  EXPECT_TRUE(ModelOf(images_) == ModelOf(images_ + Args{"--servers=2"}));
}

TEST_F(TrainCommand, WritesTheJobFolderAndPlainLines) {
  const std::string folder = Train(sparse_ + Args{"-n", "2", "--mode=ssp", "--staleness=1"});
  const nlohmann::json summary = ReadJson(folder + "summary.json");
  EXPECT_EQ(summary["accuracy"], 1);
  EXPECT_EQ(summary["auc"], 1);
  EXPECT_EQ(summary["valid_examples"], 300);
  EXPECT_EQ(summary["train_examples"], 3003);
  for (const char* name :
       {"loss", "samples_per_second", "bytes_pushed", "bytes_pulled", "threads"}) {
    EXPECT_GT(summary[name], 0) << name;
  }
  const std::vector<std::string> lines =
      absl::StrSplit(ReadFile(folder + "metrics.jsonl"), '\n', absl::SkipEmpty());
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(nlohmann::json::parse(lines[2])["loss"], summary["loss"]);
  EXPECT_EQ(summary["best_epoch"], 3);

  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.push_back(entry.path().filename());
  }
  EXPECT_THAT(names, testing::UnorderedElementsAre("summary.json", "metrics.jsonl", "logs",
                                                   "report.html", "model.safetensors",
                                                   "checkpoints", HasSubstr("tfevents")));
  EXPECT_EQ(ReadFile(folder + "logs/train.log"), output_);
  EXPECT_THAT(output_, HasSubstr("\nepoch 3/3  train loss"));
  EXPECT_EQ(output_.find_first_of("\r\x1b"), std::string::npos);
}

TEST_F(TrainCommand, AFileOfLayersIsSummarizedAndTrained) {
  const std::string layers = pad_.Write("mine.txtpb", R"(
      layer { conv { channels: 4 kernel: 3 stride: 2 activation: RELU } }
      layer { dense {} })");
  const std::string folder = Train(
      images_ + Args{"--model", layers, "--valid-fraction=0.2", "-n", "2", "--batch-size=16"});
  const nlohmann::json summary = ReadJson(folder + "summary.json");
  EXPECT_GT(summary["accuracy"], 0.95);
  EXPECT_EQ(summary["model"], "mine.txtpb");
  EXPECT_THAT(output_,
              testing::ContainsRegex("\nconv1 . relu +4x3x3 +40\n.*\ntotal +188\nepoch 1/3"));
  EXPECT_EQ(ReadFile(folder + "logs/train.log"), output_);
}

TEST_F(TrainCommand, EveryOptimizersDefaultsLearn) {
  for (const char* name : {"sgd", "adam", "adamw", "adagrad", "rowadagrad", "rmsprop", "ftrl"}) {
    for (const Args& data : {images_ + Args{"--valid-fraction=0.2"}, sparse_}) {
      const std::string folder = Train(data + Args{"--optimizer", name});
      EXPECT_GT(ReadJson(folder + "summary.json")["accuracy"], 0.95) << name;
    }
  }
}

TEST_F(TrainCommand, ATerminalGetsAProgressBar) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  ASSERT_EQ(grantpt(terminal) | unlockpt(terminal), 0);
  Program train(Args{"train", "-n", "2", "--compression=2bit-auto"} + images_, ptsname(terminal));
  std::string screen;
  std::array<char, 4096> bytes{};
  for (ssize_t count = 0; (count = read(terminal, bytes.data(), bytes.size())) > 0;) {
    screen.append(bytes.data(), count);
  }
  close(terminal);
  EXPECT_EQ(train.Wait(), 0);
  EXPECT_THAT(screen, testing::ContainsRegex("\repoch 2/3 \\[#+-+\\] +[0-9]+%  loss [0-9.]+  "
                                             "[0-9]+ ex/s  [0-9:]+ left  [0-9.]+ .B saved"));
}

TEST_F(TrainCommand, AnotherRunsFolderIsKeptUnlessAsked) {
  const std::string folder = Train(images_);
  const std::string model = ReadFile(folder + "model.safetensors");
  const Args again = Args{"train", "--job-dir", folder, "--seed=1", "-n", "2"} + images_;
  EXPECT_EQ(Program(again).Wait(), 2);
  EXPECT_EQ(Program(again + Args{"--overwrite", "--valid=missing.idx"}).Wait(), 2);
  EXPECT_TRUE(ReadFile(folder + "model.safetensors") == model);
  EXPECT_EQ(Program(again + Args{"--overwrite"}).Wait(), 0);
  EXPECT_EQ(ReadJson(folder + "summary.json")["seed"], 1);
}

TEST_F(TrainCommand, DivergenceIsAFailureAndAUselessThresholdAWarning) {
  Program diverging(Args{"train", "-n", "2", "--lr=1e20"} + images_);
  EXPECT_EQ(diverging.Wait(), 1);
  EXPECT_THAT(diverging.err(), HasSubstr("the loss is not finite at step"));
  Program in_one_step(Args{"train", "--lr=1e300", "--batch-size=2000"} + images_ +
                      Args{"--epochs=1"});
  EXPECT_EQ(in_one_step.Wait(), 1);
  EXPECT_THAT(in_one_step.err(), HasSubstr("fc1.weight is not finite after training"));
  Program mute(
      Args{"train", "-n", "2", "--compression=2bit", "--threshold=1000", "--batch-size=8"} +
      images_);
  EXPECT_EQ(mute.Wait(), 0);
  EXPECT_THAT(mute.err(),
              HasSubstr("warning: key 'fc1.weight': the 2bit threshold 1000 sends nothing"));
}

}  // namespace
}  // namespace kvtrain

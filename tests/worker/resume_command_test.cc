// The flags of `kvtrain train` that concern checkpoints, and SIGTERM.
#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "tests/worker/live_run.h"

namespace kvtrain {
namespace {

class ResumeCommand : public testing::Test {
 protected:
  // Returns the model.
  std::string Complete(const std::string& name, const Args& args, size_t epochs) const {
    LiveRun run(pad_.Path(name), args + Args{absl::StrCat("--epochs=", epochs)});
    EXPECT_TRUE(run.Completes(epochs));
    return run.Model();
  }

  // Returns the error.
  std::string Refuse(const std::string& name, const Args& args) const {
    LiveRun run(pad_.Path(name), args);
    EXPECT_EQ(run.program().Wait(), 2) << run.program().err();
    return run.program().err();
  }

  // The label is the sign of x, whose mean differs from table to table.
  std::string Table(const std::string& name, int first, int last) const {
    std::string text = "label,x,town\n";
    for (int x = first; x <= last; ++x)
      absl::StrAppend(&text, x < 0 ? "no," : "yes,", x, ",t", x & 3, "\n");
    return pad_.Write(name, text);
  }

  const Scratchpad pad_;
  const Args images_ = {"--train", WriteImages(pad_, "a", 300, 1), "--threads=1"};
};

TEST_F(ResumeCommand, TwoSigtermsSaveAndLeaveNoProcess) {
  for (const Args& cluster : {Args{}, Args{"--workers=2", "--servers=2"}}) {
    const Args args = images_ + cluster + Args{"--model=cnn", "--compression=2bit-auto"};
    const std::string name = absl::StrCat("run", cluster.size());
    LiveRun run(pad_.Path(name), args + Args{"--epochs=100000"});
    ASSERT_TRUE(run.Reaches(1));
    for (int i = 0; i < 2; ++i) kill(run.program().pid(), SIGTERM);
    EXPECT_EQ(run.program().Wait(), 128 + SIGTERM);
    EXPECT_THAT(run.program().Family(), IsEmpty());
    EXPECT_THAT(run.program().out(), HasSubstr("with a checkpoint in " + run.Path("checkpoints")));
    EXPECT_EQ(run.program().err(), "");
    EXPECT_EQ(run.Model(), "");
  }
}

TEST_F(ResumeCommand, AnExportOfTheLastCheckpointPredictsAsTheModelDoes) {
  const std::string table = Table("a.csv", -100, 100);
  for (const Args& data : {images_ + Args{"--model=cnn"}, Args{"--train", table}}) {
    Complete("run", data + Args{"--checkpoint-every=3", "--workers=2", "--overwrite"}, 2);
    const std::string exported = pad_.Path("exported.safetensors");
    std::filesystem::remove(exported);
    ASSERT_EQ(
        Program({"checkpoint", "export", pad_.Path("run/checkpoints"), "--out", exported}).Wait(),
        0);
    Program of_export({"predict", "--job-dir", exported, "--data", data[1]});
    Program of_model({"predict", "--job-dir", pad_.Path("run"), "--data", data[1]});
    ASSERT_EQ(of_export.Wait(), 0) << of_export.err();
    ASSERT_EQ(of_model.Wait(), 0);
    EXPECT_TRUE(of_export.out() == of_model.out());
  }
}

TEST_F(ResumeCommand, WithoutACheckpointLosesNothing) {
  const Args args = images_ + Args{"--resume"};
  const std::string model = Complete("run", args, 2);
  const std::string metrics = ReadFile(pad_.Path("run/metrics.jsonl"));
  std::filesystem::remove_all(pad_.Path("run/checkpoints"));
  EXPECT_THAT(Refuse("run", args), HasSubstr("no checkpoint to resume from"));
  EXPECT_TRUE(ReadFile(pad_.Path("run/model.safetensors")) == model);

  std::filesystem::remove(pad_.Path("run/summary.json"));
  Complete("run", args, 1);
  EXPECT_EQ(ReadFile(pad_.Path("run/logs/attempt-1/metrics.jsonl")), metrics);
}

TEST_F(ResumeCommand, OverwriteRemovesTheOldCheckpointsAndNothingElse) {
  Complete("run", images_ + Args{"--checkpoint-every=2"}, 1);
  const std::string notes = pad_.Write("run/checkpoints/notes.txt", "mine");
  EXPECT_THAT(Refuse("run", images_ + Args{"--overwrite", "--init-from", pad_.Path("run")}),
              HasSubstr("which this run would replace"));
  Complete("run", images_ + Args{"--overwrite", "--seed=1"}, 1);
  std::vector<std::string> left;
  for (const auto& entry : std::filesystem::directory_iterator(pad_.Path("run/checkpoints")))
    left.push_back(entry.path());
  EXPECT_THAT(left,
              testing::UnorderedElementsAre(notes, pad_.Path("run/checkpoints/checkpoint-000001")));
}

// At a rate of 0 the model stays as it was, and so must the rules by which it reads a table.
TEST_F(ResumeCommand, InitFromKeepsTheValuesTheClassesAndTheColumnsScales) {
  const Args first = {"--train", Table("a.csv", -100, 100), "--checkpoint-every=100", "-n", "2"};
  const std::string model =
      Complete("first", first + Args{"--model=deepfm", "--compression=2bit-auto"}, 2);
  const Args from = {"--init-from", pad_.Path("first")};
  const Args later = {"--train", Table("b.csv", 20, 90), "--lr=0", "--checkpoint-every=100"};
  EXPECT_TRUE(Complete("later", later + from, 1) == model);
  EXPECT_TRUE(Complete("later", later + Args{"--resume"}, 2) == model);

  EXPECT_THAT(Refuse("x", from + Args{"--train", pad_.Write("c.csv", "label,x,town\nmaybe,1,a\n")}),
              HasSubstr("'maybe' is not a class of the checkpoint"));
  EXPECT_THAT(Refuse("x", from + Args{"--train", pad_.Write("d.csv", "label,x\nno,1\nyes,2\n")}),
              HasSubstr("column 'town' is one of the checkpoint's"));
  EXPECT_THAT(Refuse("x", from + later + Args{"--embedding-dim=4"}), HasSubstr("--init-from"));
  EXPECT_THAT(Refuse("x", from + images_), HasSubstr("the checkpoint was trained on a table"));
  EXPECT_THAT(Refuse("x", images_ + Args{"--init-from", pad_.Path("nowhere")}),
              HasSubstr("there is no checkpoint in"));
}

}  // namespace
}  // namespace kvtrain

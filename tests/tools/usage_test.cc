#include "tests/support/subprocess.h"

namespace kvtrain {
namespace {

void ExpectRefusal(const Args& args, const std::string& message) {
  SCOPED_TRACE(testing::PrintToString(args));
  Program program(args);
  EXPECT_EQ(program.Wait(), 2);
  const std::string error = program.err();
  EXPECT_THAT(error, testing::StartsWith("kvtrain: error: "));
  EXPECT_THAT(error, HasSubstr(message));
  EXPECT_EQ(std::count(error.begin(), error.end(), '\n'), 1) << error;
  EXPECT_EQ(program.out(), "");
  EXPECT_THAT(program.Family(), IsEmpty());
}

TEST(Usage, AWrongFlagGivesOneMessage) {
  const Scratchpad pad;
  const Args train = {"train", "--train", pad.Write("a.libsvm", SparseExamples(9, 2, 1)), "-n",
                      "2"};
  for (const auto& [flags, message] : std::vector<std::pair<Args, std::string>>{
           {{"--epoch", "3"}, "unknown flag '--epoch'"},
           {{"--bind", "x"}, "unknown flag '--bind'"},
           {{"--flagfile=x"}, "unknown flag '--flagfile'"},
           {{"--epochs"}, "--epochs needs a value"},
           {{"--epochs", "many"}, "--epochs takes a whole number, not 'many'"},
           {{"--batch-size=0"}, "--batch-size must be from 1"},
           {{"--seed=-1"}, "--seed takes a whole number from 0 up"},
           {{"--lr=-1"}, "lr must be at least 0"},
           {{"--servers=49"}, "from 1 to 48 servers"},
           {{"--mode=fast"}, "unknown mode 'fast'"},
           {{"--staleness=1"}, "--staleness needs --mode ssp"},
           {{"--compression=zip"}, "unknown compression 'zip'"},
           {{"--compression=2bit", "--threshold=0"}, "--threshold must be"},
           {{"--optimizer=adam", "--momentum=0.9"}, "Adam takes no --momentum"},
           {{"--model=tree"}, "unknown model 'tree'"},
           {{"--model=mlp"}, "mlp trains on IDX"},
           {{"--model=cnn"}, "cnn trains on IDX"},
           {{"--model", pad.Write("a.txtpb", "\nlayer { dens {} }")}, "a.txtpb:2: "},
           {{"--device=cuda:0,0"}, "names GPU 0 twice"},
           {{"--force-nccl"}, "NCCL needs a GPU"},
           {{"--device=cuda:4096"}, "cannot use device cuda:4096"},
           {{"--timeout=0"}, "--timeout must be"},
           {{"--train=b.libsvm"}, "--train is given twice"},
           {{"--valid", ""}, "--valid needs a value"},
           {{"--valid=/dev/null"}, "cannot be a pipe or a device"},
           {{"b.libsvm"}, "unexpected argument 'b.libsvm'"},
       }) {
    ExpectRefusal(train + flags, message);
  }
  ExpectRefusal({"fly"}, "unknown command 'fly'");
  ExpectRefusal({"train"}, "--train is needed");
  ExpectRefusal({"bench"}, "dense, sparse or codec");
  ExpectRefusal({"status"}, "--scheduler or --job-dir is needed");
  ExpectRefusal({"launch", "-n", "2"}, "command is needed");
  ExpectRefusal({"launch", "-n", "2", "--", "/no/such/program"}, "cannot run '/no/such/program'");
  ExpectRefusal({"scheduler", "-n", "1", "-s", "1", "--bind=0.0.0.0"}, "pass --insecure");
  ExpectRefusal({"launch", "-n", "1", "--launcher=yarn", "--", "true"}, "unknown launcher 'yarn'");
  ExpectRefusal({"launch", "-n", "1", "--launcher=ssh", "--", "true"}, "needs -H HOSTFILE");
  ExpectRefusal({"launch", "-n", "1", "--sync-dst-dir=/a", "--", "true"}, "needs --launcher");
  ExpectRefusal({"launch", "-n", "1", "--env=KVTRAIN_SECRET=x", "--", "true"}, "environment");
}

TEST(Usage, ABadHostFileGivesOneMessageWithItsLine) {
  const Scratchpad pad;
  for (const std::string line : {"-oProxyCommand=x", "a b", "a slots=4", "a:port", "@a", "a;b"}) {
    const std::string hosts = pad.Write("hosts", "# two\r\n\r\nme@localhost:22 # ok\r\n" + line);
    ExpectRefusal({"launch", "-n", "1", "-H", hosts, "--", "true"},
                  absl::StrCat(hosts, ":4: '", line));
  }
  ExpectRefusal({"launch", "-n", "1", "-H", pad.Write("hosts", "#\n"), "--", "true"}, "no host");
}

TEST(Usage, ABadFileGivesOneMessageWithFileAndLine) {
  const Scratchpad pad;
  const std::string good = SparseExamples(500, 2, 1);
  const std::string images = WriteImages(pad, "a", 100, 1);
  pad.Write("a-images-idx3-ubyte", ReadFile(images).substr(0, 3000));
  const std::string missing = pad.Path("missing.libsvm");
  const std::string malformed = pad.Write("bad.libsvm", good + "1 7:x\n");
  const std::string cut = pad.Write("cut.libsvm.gz", Gzip(good).substr(0, 1000));
  const std::string csv = pad.Write("table.csv", "age,income\n39,1\n");
  for (const Args& start : {Args{"train"}, Args{"train", "-n", "3", "-s", "2"},
                            Args{"launch", "-n", "2", "--", KVTRAIN_PROGRAM, "train"}}) {
    ExpectRefusal(start + Args{"--train", missing}, missing + ": there is no such file");
    ExpectRefusal(start + Args{"--train", malformed}, malformed + ":501: the value in '7:x'");
    ExpectRefusal(start + Args{"--train", cut}, ": the gzip data is cut off");
    ExpectRefusal(start + Args{"--train", images}, images + ": the file is cut off");
    ExpectRefusal(start + Args{"--train", csv, "--format=libsvm"}, csv + ":1: 'age,income'");
  }
}

TEST(Usage, ALayerThatDoesNotFitTheDataGivesOneMessageWithItsLine) {
  const Scratchpad pad;
  const std::string layers = pad.Write("a.txtpb", "\nlayer { max_pool { kernel: 9 } }");
  ExpectRefusal({"train", "-n", "2", "--train", WriteImages(pad, "a", 9, 1), "--model", layers},
                layers + ":2: a kernel of 9 does not fit in images of 1x8x8");
}

TEST(Usage, HelpShowsOnlyThatCommandsFlags) {
  for (const std::string command : {"train", "launch", "scheduler", "server", "status", "bench"}) {
    Program help({command, "--help"});
    EXPECT_EQ(help.Wait(), 0);
    EXPECT_THAT(help.out(), testing::StartsWith("usage: kvtrain " + command));
    EXPECT_THAT(help.out(), HasSubstr("--timeout SECONDS"));
    EXPECT_EQ(absl::StrContains(help.out(), "--epochs"), command == "train");
  }
}

}  // namespace
}  // namespace kvtrain

#include "worker/models/layers/layer_file.h"

#include "absl/strings/str_replace.h"
#include "tests/support/checks.h"
#include "tests/support/files.h"
#include "worker/data/load/load.h"
#include "worker/models/recipes.h"

namespace kvtrain {
namespace {

constexpr Shape kImage{1, 28, 28};

absl::StatusOr<NetworkPlan> PlanFromBytes(const std::string& bytes) {
  const Scratchpad pad;
  const absl::StatusOr<LayerFile> file = LayerFile::Read(pad.Write("net.txtpb", bytes));
  if (!file.ok()) return file.status();
  return file->Plan(kImage, 10, 64);
}

TEST(LayerFile, TheCnnIsSummarized) {
  Data data{.train = {.labels = {0}, .width = 784, .shape = kImage}};
  data.classes.resize(10);
  EXPECT_EQ(Must(ChooseRecipe({"cnn"}, data, 64)).network->Summary(),
            "layer                  output         parameters\n"
            "input                  1x28x28                 0\n"
            "conv1                  16x28x28              160\n"
            "bn1 + relu             16x28x28               32\n"
            "pool1                  16x14x14                0\n"
            "conv2                  32x14x14             4640\n"
            "bn2 + relu             32x14x14               64\n"
            "pool2                  32x7x7                  0\n"
            "flatten1               1568                    0\n"
            "fc1 + relu             128                200832\n"
            "dropout1               128                     0\n"
            "fc2                    10                   1290\n"
            "total                                     207018");
}

TEST(LayerFile, ReadsTheSameHoweverItWasSaved) {
  const std::string clean =
      "# a comment\nlayer {\n  conv { channels: 4 kernel: 3 }\n}\nlayer { dense {} }\n";
  const std::string summary = Must(PlanFromBytes(clean)).Summary();
  for (const std::string& bytes :
       {absl::StrReplaceAll(clean, {{"\n", "\r\n"}}), absl::StrReplaceAll(clean, {{"\n", "\r"}}),
        absl::StrReplaceAll(clean, {{" ", "\t"}}), "\xEF\xBB\xBF" + clean,
        clean.substr(0, clean.size() - 1), Gzip(clean)}) {
    EXPECT_EQ(Must(PlanFromBytes(bytes)).Summary(), summary);
  }
  EXPECT_ERROR(PlanFromBytes("\r\n\rlayer { dens {} }"), "net.txtpb:3: ");
}

TEST(LayerFile, AMistakeIsReportedWithItsLine) {
  for (const auto& [layer, message] : std::vector<std::pair<std::string, std::string>>{
           {"conv { chanels: 3 }", ":2: Message type `Network.Conv` has no field named `chanels`"},
           {"dense { units: -1 }", ":2: Expected integer"},
           {"dense { activation: relu }", ":2: Unknown enumeration value of `relu`"},
           {"dense {} dropout {}", ":2: Field `dropout` is specified along with field `dense`"},
           {"", ":2: the layer is empty"},
           {"dense {\n\n units: 0 }", ":4: units must be from 1 to 16777216, not 0"},
           {"conv { kernel: 3 }", ":2: this layer needs `channels`"},
           {"conv { channels: 3 }", ":2: this layer needs `kernel`"},
           {"conv { channels: 3 kernel: 3\n stride: 0 }", ":3: stride must be from 1"},
           {"conv { channels: 3 kernel: 3 padding: 3 }", ":2: padding must be from 0 to 2, not 3"},
           {"max_pool { kernel: 1 padding: 1 }", ":2: padding must be from 0 to 0, not 1"},
           {"average_pool { kernel: 29 }", ":2: a kernel of 29 does not fit in images of 1x28x28"},
           {"dense {} }\nlayer { max_pool { kernel: 1 }", ":3: this layer needs images"},
           {"dropout { rate: 1 }", ":2: rate must be at least 0 and below 1, not 1"},
           {"dropout { rate: nan }", ":2: rate must be"},
           {"batch_norm { momentum: 2 }", ":2: momentum must be from 0 to 1"},
           {"batch_norm { epsilon: 0 }", ":2: epsilon must be finite and above 0"},
           {"softmax { axis: 4 }", ":2: axis must be from 1 to 3, not 4"},
           {"dense { units: 16777216 }", ":2: the layers up to here have more than 2^31"},
           {"conv { channels: 50000 kernel: 1 }", ":2: a batch of 64 times 50000x28x28 is 2^31"},
           {"dropout {} }\nlabel_smoothing: -1 layer { dropout {}", ":3: label_smoothing must be"},
       }) {
    EXPECT_ERROR(PlanFromBytes("# first\nlayer { " + layer + " }\nlayer { dense {} }"), message);
  }
  EXPECT_ERROR(PlanFromBytes("layer: [{ dense {} },\n{ dropout { rate: 2 } }]"), ":2: rate");
  EXPECT_ERROR(PlanFromBytes("layer { dense {} }\nlayer { dense {}\n"), ":2: Expected");
}

TEST(LayerFile, DamagedTextGivesAPlanThatFitsOrAnErrorOfOneLine) {
  const std::string text =
      "layer { conv { channels: 4 kernel: 3 stride: 2 padding: 1 } }\n"
      "layer { max_pool { kernel: 2 } } layer { softmax { axis: 2 } } layer { dense {} }";
  const std::string letters = std::string("0129{}[]<>:#\"\n -\xff") + '\0';
  Random random(1);
  int plans = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string damaged = text;
    damaged.replace(random.Below(text.size()), random.Below(3), 1 + random.Below(2),
                    letters[random.Below(letters.size())]);
    const absl::StatusOr<NetworkPlan> plan = LayerFile{"net", damaged}.Plan(kImage, 10, 64);
    if (!plan.ok()) {
      ASSERT_TRUE(absl::IsInvalidArgument(plan.status()));
      ASSERT_THAT(std::string(plan.status().message()), testing::MatchesRegex("net:[ -~]+"));
      continue;
    }
    ++plans;
    for (const LayerPlan& layer : plan->layers) ASSERT_GT(layer.output.size(), 0) << damaged;
    ASSERT_EQ(plan->layers.back().output.size(), 10) << damaged;
  }
  EXPECT_GT(plans, 100);
}

TEST(LayerFile, MustEndInTheLogits) {
  EXPECT_ERROR(PlanFromBytes("layer { dense { units: 9 } }"),
               ":1: the last layer gives 9 values, but the classes need 10");
  EXPECT_ERROR(PlanFromBytes("layer { dense {} }\nlayer { softmax {} }"),
               ":2: the last layer must");
  EXPECT_ERROR(PlanFromBytes("# nothing"), "from 1 to 1000 layers, not 0");
  EXPECT_ERROR(PlanFromBytes(std::string(2 << 20, ' ')), "at most 1 MiB");
  EXPECT_ERROR((LayerFile{"a", "layer { dropout {} }"}.Plan({3}, 3, 1)), "no layer has parameters");
  EXPECT_OK(PlanFromBytes(
      "layer { conv { channels: 10 kernel: 1 } } layer { average_pool { kernel: 28 } }"));
}

TEST(LayerFile, ImagesKeepTheShapeThatAllTheirFilesAgreeOn) {
  const Scratchpad pad;
  const auto write = [&](const std::string& name, const std::vector<uint32_t>& shape) {
    pad.Write(name + "-labels-idx1-ubyte", IdxFile({2}, {0, 1}));
    return pad.Write(name + "-images-idx3-ubyte", IdxFile(shape, std::string(48, 'x')));
  };
  const auto shape_of = [](const DataOptions& options) {
    return Describe(Must(LoadData(options)).train.shape);
  };
  const std::string grey = write("grey", {2, 4, 6});
  EXPECT_EQ(shape_of({.train = grey, .valid_fraction = 0.5}), "1x4x6");
  EXPECT_EQ(shape_of({.train = write("colour", {2, 2, 4, 3})}), "3x2x4");
  EXPECT_EQ(shape_of({.train = grey, .valid = write("turned", {2, 6, 4})}), "24");
  EXPECT_EQ(shape_of({.train = pad.Path("*-images-*")}), "24");
}

}  // namespace
}  // namespace kvtrain

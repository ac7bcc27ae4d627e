#include <functional>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "tests/support/checks.h"
#include "tests/worker/data/table_texts.h"

namespace kvtrain {
namespace {

// Value i is made from i and from a random number in [0, 1).
using Generate = std::function<double(int, double)>;

NumberProfile ProfileOf(const Generate& generate) {
  Random random(7);
  NumberProfile profile;
  for (int i = 0; i < 20'000; ++i) profile.Add(generate(i, random.Unit()));
  return profile;
}

TEST(Scaling, OutliersAndSentinelsLeaveAFeaturesScaleAlone) {
  for (const Generate& generate : std::vector<Generate>{
           [](int, double u) { return 1.7e9 + u; },
           [](int i, double u) { return i == 0 ? 1e30 : 1.7e9 + u; },
           [](int i, double u) { return i % 3 == 0 ? -999 : 1.7e9 + u; },
           [](int i, double u) { return i % 3 == 0 ? 0 : 1.7e9 + u; },
           [](int i, double u) { return i % 10 == 0 ? 1e12 * (u - 0.5) : 1.7e9 + u; },
       }) {
    const Scale scale = ProfileOf(generate).AsFeature().scale;
    EXPECT_NEAR(scale.mean, 1.7e9 + 0.5, 0.05);
    EXPECT_NEAR(scale.deviation, 0.29, 0.02);
  }
}

TEST(Scaling, AProfileIsTheSameInAnyOrderAndAnyParts) {
  for (const size_t count : {10, 1500, 20'000}) {
    Random random(count);
    std::vector<double> values(count);
    for (double& value : values)
      value = random.Below(9) == 0 ? std::exp(random.Normal(20)) : 7e8 + random.Unit();
    NumberProfile whole;
    NumberProfile merged;
    std::array<NumberProfile, 3> parts;
    for (size_t i = 0; i < count; ++i) {
      whole.Add(values[i]);
      parts[i < 5 ? 0 : 1 + i % 2].Add(values[count - 1 - i]);
    }
    for (const NumberProfile& part : parts) merged.Merge(part.State());
    EXPECT_EQ(merged.Quantiles(), whole.Quantiles());
    EXPECT_EQ(merged.AsFeature().scale.deviation, whole.AsFeature().scale.deviation);
  }
}

TEST(Scaling, AHeavyTailIsNoOutlier) {
  const NumberProfile profile = ProfileOf([](int, double u) { return std::pow(1 - u, -0.7); });
  const OutlierBounds bounds = *profile.AsFeature().bounds;
  // One value in 3,500 is as large.
  EXPECT_FALSE(bounds.Excludes(300));
  EXPECT_TRUE(bounds.Excludes(1e6));
}

TEST(Scaling, TheValuesOfAMostlyZeroFeatureStayApart) {
  const NumberProfile profile =
      ProfileOf([](int i, double u) { return i % 500 == 0 ? 100 * u : 0; });
  const NumberProfile::Summary summary = profile.AsFeature();
  EXPECT_FALSE(profile.HasOutliers(*summary.bounds));
  EXPECT_THAT(summary.scale.Standardise(100), testing::AllOf(testing::Gt(2), testing::Lt(8)));
}

TEST(Scaling, ATargetWithAHeavyTailOrManyZerosHasNoOutliers) {
  for (const Generate& generate : std::vector<Generate>{
           [](int, double u) { return std::pow(1 - u, -0.5); },
           [](int i, double u) { return i % 200 == 0 ? 5000 + u : 0; },
           [](int i, double u) { return i % 10 == 0 ? 1e6 : u; },
       }) {
    const NumberProfile profile = ProfileOf(generate);
    EXPECT_FALSE(profile.HasOutliers(*profile.AsTarget().bounds));
  }
}

TEST(Scaling, AWildTargetIsLimitedInTrainingButNotInValidationFiles) {
  for (const bool table : {true, false}) {
    std::string text = table ? "label,x\n" : "";
    for (int i = 0; i < 300; ++i)
      absl::StrAppend(&text, i == 5 ? 999'999 : i % 10, table ? ",a\n" : " 1:1\n");
    const Data data = Must(LoadTable(text, {.valid = text, .task = "regress"}, "a.txt"));
    EXPECT_NEAR(data.target->deviation, 2.87, 0.01);
    EXPECT_EQ(data.train.targets[5], 9);
    EXPECT_EQ(data.valid.targets[5], 999'999);
    EXPECT_THAT(data.notes, testing::Contains(HasSubstr("are outliers")));
  }
}

TEST(Scaling, HugeWholeNumbersAreCodesOnlyIfTheyAreUsualAndRecur) {
  const auto is_numeric = [](const std::function<int64_t(int)>& cell) {
    std::vector<std::string> cells(300);
    for (int i = 0; i < 300; ++i) cells[i] = absl::StrCat(cell(i));
    return Must(LoadTable(TableOf(cells))).schema->columns()[0].is_numeric();
  };
  EXPECT_TRUE(is_numeric([](int i) { return i == 9 ? INT64_MAX : i; }));
  EXPECT_TRUE(is_numeric([](int i) { return (1'700'000'000LL + i) * 1'000'000'000; }));
  EXPECT_FALSE(is_numeric([](int i) { return (1LL << 60) + i % 7; }));
}

// Id 1 is in every line, and id 2 in every tenth. Those from 100 on are as rare as words.
Data SparseIn(double unit, double offset) {
  Random random(3);
  std::string text;
  for (int i = 0; i < 400; ++i) {
    absl::StrAppendFormat(&text, "%d 1:%.17g %d:%.9g", i % 2, unit * (offset + random.Unit()),
                          100 + i % 97, unit * (1 + i % 2));
    if (i % 10 == 0) absl::StrAppendFormat(&text, " 2:%.17g", (offset + random.Unit()) / unit);
    text += '\n';
  }
  return Must(LoadTable(text, {.valid = text}, "a.libsvm"));
}

TEST(Scaling, LibSvmValuesAreTheSameInAnyUnit) {
  for (const double offset : {0.0, 20.0, 1.7e9}) {
    const Data expected = SparseIn(1, offset);
    for (const double unit : {1e-6, 1e6}) {
      const Data data = SparseIn(unit, offset);
      EXPECT_EQ(data.train.ids, expected.train.ids);
      EXPECT_TRUE(Close(data.train.values, expected.train.values, 1e-4));
      EXPECT_EQ(data.valid.values, data.train.values);
    }
  }
}

TEST(Scaling, LibSvmValuesKeepTheDigitsThatAFloatLacks) {
  EXPECT_TRUE(Close(SparseIn(1, 1.7e9).train.values, SparseIn(1, 20).train.values, 1e-4));
}

TEST(Scaling, TheSmallValuesOfAHeavyTailInLibSvmStayApart) {
  std::string text;
  for (int i = 0; i < 100; ++i)
    absl::StrAppend(&text, i % 2, " 1:", std::pow(10, i % 50 / 10.0), "\n");
  const Dataset data = Must(LoadTable(text, {}, "a.libsvm")).train;
  ASSERT_EQ(data.values.size(), 200);
  // The values 10 and 100: first on a linear scale, and then on a logarithmic one.
  EXPECT_LT(data.values[40] - data.values[20], 0.1);
  EXPECT_GT(data.values[41] - data.values[21], 0.5);
}

TEST(Scaling, ALibSvmOffsetIsRemovedAndAnOutlierLimited) {
  const FeatureScales scales =
      Must(FeatureScales::FromJson(SparseIn(1, 5000).feature_scales->ToJson()));
  const auto values = [&](uint64_t id, float value) {
    Example example{.features = {{id, value, 0}}};
    scales.Apply(example);
    std::vector<float> all;
    for (const Feature& feature : example.features) all.push_back(feature.value);
    return all;
  };
  using testing::FloatNear;
  EXPECT_THAT(values(1, 5000), ElementsAre(FloatNear(-1.7, 0.2)));
  EXPECT_THAT(values(1, 1e9), ElementsAre(FloatNear(1.7, 0.2), 1));
  EXPECT_THAT(values(2, 5000.5), ElementsAre(FloatNear(0, 0.4), 1));
  EXPECT_THAT(values(2, 0), ElementsAre(0));
  EXPECT_THAT(values(100, 1e9), ElementsAre(16));
}

}  // namespace
}  // namespace kvtrain

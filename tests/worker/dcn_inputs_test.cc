#include <map>
#include <numeric>

#include "tests/support/checks.h"
#include "tests/worker/data/table_texts.h"
#include "worker/models/target_statistics.h"

namespace kvtrain {
namespace {

// Target statistics over a table that is held in a map.
class CountedTable {
 public:
  explicit CountedTable(const std::string& text)
      : data_(Must(LoadTable(text))),
        schema_(data_.schema.value_or(Schema())),
        plan_(Must(FactorPlan::Create(FactorPlan::Kind::kDcn, data_.train, 1, 8, {}, &schema_))),
        statistics_(plan_) {}

  void Count(size_t first, size_t end) {
    const std::span<const uint64_t> keys = LookUp(first, end);
    statistics_.ComputeGradient();
    for (size_t i = 0; i < 2 * keys.size(); ++i)
      table_[keys[i / 2]][i % 2] -= statistics_.rows()[i];
  }

  std::vector<float> InputsOf(size_t example,
                              const std::optional<TargetStatistics::Training>& training) {
    LookUp(example, example + 1);
    statistics_.ComputeInputs(training);
    return {statistics_.inputs(0), statistics_.inputs(1)};
  }

  const FactorPlan& plan() const { return plan_; }

 private:
  std::span<const uint64_t> LookUp(size_t first, size_t end) {
    examples_.resize(end - first);
    std::iota(examples_.begin(), examples_.end(), first);
    const std::span<const uint64_t> keys = statistics_.FindKeys(data_.train, examples_);
    for (size_t i = 0; i < 2 * keys.size(); ++i) statistics_.rows()[i] = table_[keys[i / 2]][i % 2];
    return keys;
  }

  const Data data_;
  const Schema schema_;
  const FactorPlan plan_;
  TargetStatistics statistics_;
  std::vector<size_t> examples_;
  std::map<uint64_t, std::array<float, 2>> table_;
};

TEST(TargetStatistics, AnExamplesOwnLabelIsNeverAmongItsInputs) {
  const std::string others = "a,b,label\nx,p,1\nx,p,1\nx,q,0\ny,p,0\ny,q,0\ny,q,0\n";
  CountedTable uncounted(others + "x,p,0\n");
  uncounted.Count(0, 6);
  ASSERT_EQ(uncounted.plan().crosses.size(), 1);
  // The cross has 2 examples, both of class 1, which a third of all are.
  const std::vector<float> inputs = uncounted.InputsOf(6, std::nullopt);
  EXPECT_THAT(
      std::vector(inputs.end() - 2, inputs.end()),
      testing::ElementsAre(testing::FloatEq(2.0F / 5 - 0.5F),
                           testing::FloatEq((2 - 2.0F / 3) / 5 * 0.5F / std::sqrt(2.0F / 9))));
  for (const char* last : {"x,p,0\n", "x,p,1\n"}) {
    CountedTable counted(others + last);
    counted.Count(0, 7);
    for (uint64_t seed = 0; seed < 50; ++seed) {
      EXPECT_EQ(counted.InputsOf(6, {{.is_counted = true, .seed = seed}}),
                uncounted.InputsOf(6, {{.is_counted = false, .seed = seed}}));
    }
  }
}

TEST(NumberBins, TheEmbeddingOfANumberIsContinuousAndItsRankRises) {
  std::vector<std::string> cells;
  for (int i = 1; i <= 1000; ++i) cells.push_back(absl::StrCat(std::exp(i / 200.0)));
  const Data data = Must(LoadTable(TableOf(cells)));
  std::vector<size_t> examples(cells.size());
  std::iota(examples.begin(), examples.end(), 0);
  Dataset out;
  NumberBins(data.schema.value_or(Schema())).Expand(data.train, examples, out);
  for (size_t i = 2; i + 1 < out.size(); ++i) {
    EXPECT_NEAR(out.numbers[2 * i + 1] - out.numbers[2 * i - 1], 3.46 / 1000, 1e-3);
    std::map<uint64_t, float> change;
    for (size_t entry = out.offsets[i - 1]; entry < out.offsets[i + 1]; ++entry)
      change[out.ids[entry]] += entry < out.offsets[i] ? -out.values[entry] : out.values[entry];
    for (const auto& [id, step] : change) EXPECT_LT(std::abs(step), 0.05);
  }
}

TEST(Crosses, TheirCombinationsStayBoundedInALargeTable) {
  EXPECT_EQ(CrossesAmong(std::vector<double>(40, 100), 1e6).size(), 66);
  EXPECT_THAT(CrossesAmong(std::vector<double>{1e6, 1, 50, 1e6, 20, 9e8}, 1e9),
              testing::ElementsAre(Cross{2, 4}));
}

}  // namespace
}  // namespace kvtrain

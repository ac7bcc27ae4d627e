#include "worker/models/factor_network.h"

#include <numeric>

#include "tests/support/finite_differences.h"

namespace kvtrain {
namespace {

using Kind = FactorPlan::Kind;

// Three examples of three fields, with an id that recurs, a bag of two and an empty one.
Dataset ThreeExamples(size_t numbers) {
  Dataset data{.fields = 3, .numbers_each = numbers};
  data.Append(
      {0, 1.5, {{7, 1, 0}, {8, 0.5, 1}, {9, 2, 1}, {10, 1, 2}}, {}, RandomFloats(numbers, 1)});
  data.Append({1, -2, {{7, 1, 0}, {11, 1, 2}}, {}, RandomFloats(numbers, 2)});
  data.Append({1,
               0.5,
               {{12, 1, 0}, {9, -1, 1}, {10, 1, 2}},
               {},
               RandomFloats(numbers, 3),
               /*weight=*/0.25});
  return data;
}

class FactorNetworks : public OnEveryDevice {
 protected:
  void CheckGradients(Kind kind, size_t numbers, size_t outputs, std::optional<Scale> target,
                      size_t dim = 3) {
    const Dataset data = ThreeExamples(numbers);
    const FactorPlan plan = Must(FactorPlan::Create(kind, data, outputs, dim, target));
    FactorNetwork network(*compute_, plan, 3, 0);
    // No step may take a ReLU across 0, so every unit is put well to one side.
    for (const Parameter* parameter : network.parameters()) {
      // Zeros here would hide the gradients of the cross layers.
      if (parameter->name == "crosses.fc1.weight")
        parameter->values.Upload(RandomFloats(parameter->values.size(), 6, 0.2).data(),
                                 parameter->values.size());
      if (!parameter->name.ends_with(".bias")) continue;
      Floats biases(parameter->values.size());
      for (size_t i = 0; i < biases.size(); ++i) biases[i] = i % 2 == 0 ? 1 : -1;
      if (biases.size() > plan.dim) parameter->values.Upload(biases.data(), biases.size());
    }
    ids_.Assign(data, examples_);
    Floats weights = RandomFloats(ids_.distinct().size() * outputs, 4, 0.2);
    Floats factors = RandomFloats(ids_.distinct().size() * plan.dim, 5, 0.2);
    Floats weight_gradient(weights.size(), NAN);
    Floats factor_gradient(factors.size(), NAN);
    const auto mean_loss = [&] {
      Floats losses(3, NAN);
      network.Load(data, examples_, ids_);
      network.Forward(weights.data(), factors.data());
      network.Backward(3, ids_);
      network.ReadResults(losses.data(), weight_gradient.data(), factor_gradient.data());
      return std::accumulate(losses.begin(), losses.end(), 0.0) / 3;
    };
    const auto slopes_in = [&](Device& device, float* values, size_t count) {
      Doubles slopes = FiniteDifferences(device, values, count, mean_loss);
      mean_loss();
      return slopes;
    };

    const Doubles by_weights = slopes_in(HostDevice(), weights.data(), weights.size());
    EXPECT_TRUE(Close(weight_gradient, by_weights, 2e-4));
    const Doubles by_factors = slopes_in(HostDevice(), factors.data(), factors.size());
    EXPECT_TRUE(Close(factor_gradient, by_factors, 2e-4));
    for (const Parameter* parameter : network.parameters()) {
      const size_t count = std::min<size_t>(parameter->values.size(), 12);
      const Doubles slopes = slopes_in(device(), parameter->values.data(), count);
      EXPECT_TRUE(Close(Get(parameter->gradient.data(), count), slopes, 2e-4)) << parameter->name;
    }
  }

  const std::vector<size_t> examples_ = {0, 1, 2};
  MergedIds ids_;
};
KVTRAIN_ON_EVERY_DEVICE(FactorNetworks);

TEST_P(FactorNetworks, GradientsMatchFiniteDifferences) {
  for (const Kind kind : {Kind::kLinear, Kind::kFm, Kind::kDeepFm, Kind::kDlrm, Kind::kDcn}) {
    SCOPED_TRACE(static_cast<int>(kind));
    CheckGradients(kind, 2, 1, std::nullopt);
    CheckGradients(kind, 0, 3, std::nullopt);
    CheckGradients(kind, 1, 1, Scale{1, 2});
  }
}

TEST_P(FactorNetworks, TheWidthsThatHaveCodeOfTheirOwnMatchFiniteDifferences) {
  for (const size_t width : {1, 16}) CheckGradients(Kind::kFm, 2, width, std::nullopt, width);
}

TEST_P(FactorNetworks, AnFmStartsAsTheSumOverAllPairsOfFeatures) {
  const Dataset data = ThreeExamples(0);
  FactorNetwork network(*compute_, Must(FactorPlan::Create(Kind::kFm, data, 1, 3, {})), 3, 0);
  ids_.Assign(data, examples_);
  const Floats weights = RandomFloats(6, 1);
  const Floats factors = RandomFloats(18, 2);
  network.Load(data, examples_, ids_);
  network.Forward(weights.data(), factors.data());
  Floats outputs(3, NAN);
  network.ReadOutputs(outputs.data());

  Doubles expected(3, Downloaded(network.parameters().back()->values).at(0));
  for (size_t example = 0; example < 3; ++example) {
    for (size_t a = data.offsets[3 * example]; a < data.offsets[3 * example + 3]; ++a) {
      expected[example] += data.values[a] * weights[data.ids[a] - 7];
      for (size_t b = data.offsets[3 * example]; b < a; ++b) {
        const float* first = &factors[3 * (data.ids[a] - 7)];
        expected[example] +=
            data.values[a] * data.values[b] *
            std::inner_product(first, first + 3, &factors[3 * (data.ids[b] - 7)], 0.0);
      }
    }
  }
  EXPECT_TRUE(Close(outputs, expected, 1e-5));
}

TEST_P(FactorNetworks, TheDotInteractionGivesTheLastVectorAndEveryPairOnce) {
  float* out = Poisoned(5);
  compute_->Run(ops::DotInteraction{Put(Floats{1, 2, 3, 4, 5, 6}), 1, 3, 2, out});
  EXPECT_TRUE(Holds(out, {5, 6, 11, 17, 39}, 0));
}

}  // namespace
}  // namespace kvtrain

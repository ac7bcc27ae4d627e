#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/ops/sparse_algebra.h"
#include "worker/models/factor_plan.h"
#include "worker/models/layers/cross_network.h"

namespace kvtrain {

// The forward and backward passes of the models of sparse examples, on one processor. The output is
// the sum of:
//
//   all     a bias, each feature's weights, and a dense layer over the numbers
//   fm      a dense layer over the sums of the products of all pairs of features' factors
//   deepfm  fm's part, and an MLP over each field's factors and the numbers
//   dlrm    an MLP over the dot products of those factors and of a bottom MLP over the numbers
//   dcn     deepfm's parts, with the target statistics among the numbers, and a dense layer over
//           cross layers of the MLP's input in place of the one over the numbers
//
// Pointers that it takes are to the host's memory. Table rows are in the order of the distinct ids.
class FactorNetwork {
 public:
  FactorNetwork(Compute& compute, const FactorPlan& plan, size_t max_rows, uint64_t seed);

  // The dense parameters, which are all but the tables.
  const std::vector<const Parameter*>& parameters() const { return parameters_; }

  // `statistics` are TargetStatistics::inputs, if the plan has any.
  void Load(const Dataset& data, std::span<const size_t> examples, const MergedIds& ids,
            const float* statistics = nullptr);
  void Forward(const float* weights, const float* factors);
  void ReadOutputs(float* outputs) const { outputs_.Download(rows_ * plan_.outputs, outputs); }

  // Computes these examples' part of the gradient of the mean weighted loss of `batch_size`
  // examples.
  void Backward(size_t batch_size, const MergedIds& ids);
  // Waits for the backward pass, after which the dense parameters' gradients are final too.
  void ReadResults(float* losses, float* weight_gradients, float* factor_gradients) const;

 private:
  template <typename T>
  T* Upload(const T* values, size_t count, DeviceArray<T>& array);
  template <typename T>
  T* Upload(const std::vector<T>& values, DeviceArray<T>& array) {
    return Upload(values.data(), values.size(), array);
  }

  void Add(const float* outputs);
  void ForwardDeep();
  void BackwardDeep();
  void BackwardTables(const MergedIds& ids);
  void ComputeLoss(size_t batch_size);
  bool is_dlrm() const { return plan_.kind == FactorPlan::Kind::kDlrm; }
  bool is_dcn() const { return plan_.kind == FactorPlan::Kind::kDcn; }

  Compute& compute_;
  RowSums row_sums_{compute_};
  const FactorPlan plan_;
  // The width of an example's pooled factors, and that with its numbers or the bottom MLP's output
  // appended.
  const size_t pooled_width_;
  const size_t joined_width_;

  Parameter bias_;
  std::optional<Mlp> over_numbers_;
  std::optional<Mlp> over_pairs_;
  std::optional<Mlp> bottom_;
  std::optional<Mlp> top_;
  std::optional<CrossNetwork> crosses_;
  std::optional<Mlp> over_crosses_;
  std::vector<const Parameter*> parameters_;

  size_t rows_ = 0;
  size_t distinct_ = 0;
  Csr bags_;
  Csr examples_;
  std::vector<float> host_numbers_;
  std::vector<float> host_targets_;
  // One for each output of each example, or none if all are 1.
  std::vector<float> host_weights_;
  std::vector<int32_t> host_labels_;
  std::vector<uint64_t> host_bag_rows_;
  DeviceArray<uint64_t> bag_offsets_, example_offsets_, columns_;
  DeviceArray<uint64_t> transposed_offsets_, transposed_examples_, transposed_bags_;
  DeviceArray<int32_t> labels_;
  DeviceArray<float> values_, transposed_values_, numbers_, targets_, example_weights_, weights_,
      factors_;
  DeviceArray<float> ones_, sums_, pairs_, pooled_, joined_, dots_, outputs_, losses_;
  DeviceArray<float> output_gradient_, pair_gradient_, joined_gradient_, dot_gradient_,
      bottom_gradient_, cross_gradient_, weight_gradient_, factor_gradient_;
};

}  // namespace kvtrain

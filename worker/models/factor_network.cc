#include "worker/models/factor_network.h"

#include <algorithm>
#include <initializer_list>

namespace kvtrain {
namespace {

using Kind = FactorPlan::Kind;

constexpr size_t kFirstHidden = 128;
constexpr size_t kSecondHidden = 64;
constexpr size_t kCrossLayers = 2;
constexpr size_t kCrossRank = 32;

size_t NumberWidth(const FactorPlan& plan) {
  return plan.kind == Kind::kDlrm && plan.numbers > 0 ? plan.dim : plan.numbers + plan.statistics();
}

}  // namespace

FactorNetwork::FactorNetwork(Compute& compute, const FactorPlan& plan, size_t max_rows,
                             uint64_t seed)
    : compute_(compute),
      plan_(plan),
      pooled_width_(plan.fields * plan.dim),
      joined_width_(pooled_width_ + NumberWidth(plan)),
      bias_{"bias",
            {plan.outputs},
            {compute.device(), plan.outputs},
            {compute.device(), plan.outputs}},
      parameters_{&bias_} {
  const auto allocate = [&](size_t width, std::initializer_list<DeviceArray<float>*> arrays) {
    for (DeviceArray<float>* array : arrays) *array = {compute.device(), max_rows * width};
  };
  const auto build = [&](std::optional<Mlp>& mlp, const char* name,
                         const std::vector<size_t>& sizes) {
    mlp.emplace(name, sizes,
                LayerContext{compute, max_rows, 0, Random(seed).Fork(~parameters_.size())});
    mlp->ListParameters(parameters_);
  };
  allocate(1, {&ones_, &losses_});
  allocate(plan.outputs, {&outputs_, &output_gradient_});
  compute.Run(ops::Fill{1, max_rows, ones_.data()});
  if (plan.numbers > 0 && !is_dcn()) build(over_numbers_, "numbers", {plan.numbers, plan.outputs});

  if (plan.kind == Kind::kFm || plan.kind == Kind::kDeepFm || is_dcn()) {
    allocate(plan.dim, {&sums_, &pairs_, &pair_gradient_});
    build(over_pairs_, "pairs", {plan.dim, plan.outputs});
    // With one output, the layer starts as the plain sum of a standard factorization machine.
    if (plan.outputs == 1)
      compute.Run(ops::Fill{1, plan.dim, parameters_.end()[-2]->values.data()});
  }
  if (plan.kind == Kind::kDeepFm || is_dlrm() || is_dcn()) {
    allocate(pooled_width_, {&pooled_});
    allocate(joined_width_, {&joined_, &joined_gradient_});
    const size_t inputs = is_dlrm()
                              ? ops::DotInteraction::Outputs(joined_width_ / plan.dim, plan.dim)
                              : joined_width_;
    if (is_dlrm()) allocate(inputs, {&dots_, &dot_gradient_});
    build(top_, "top", {inputs, kFirstHidden, kSecondHidden, plan.outputs});
  }
  if (is_dlrm() && plan.numbers > 0) {
    allocate(plan.dim, {&bottom_gradient_});
    build(bottom_, "bottom", {plan.numbers, kSecondHidden, plan.dim});
  }
  if (is_dcn()) {
    allocate(joined_width_, {&cross_gradient_});
    crosses_.emplace(joined_width_, kCrossRank, kCrossLayers,
                     LayerContext{compute, max_rows, 0, Random(seed).Fork(~parameters_.size())});
    crosses_->ListParameters(parameters_);
    build(over_crosses_, "crosses", {joined_width_, plan.outputs});
    const DeviceArray<float>& last_weights = parameters_.end()[-2]->values;
    compute.Run(ops::Fill{0, last_weights.size(), last_weights.data()});
  }
  // The store reads the initial values on another stream.
  compute.device().Synchronize();
}

template <typename T>
T* FactorNetwork::Upload(const T* values, size_t count, DeviceArray<T>& array) {
  array.Reserve(compute_.device(), count);
  array.Upload(values, count);
  return array.data();
}

void FactorNetwork::Load(const Dataset& data, std::span<const size_t> examples,
                         const MergedIds& ids, const float* statistics) {
  rows_ = examples.size();
  distinct_ = ids.distinct().size();
  host_numbers_.clear();
  host_targets_.clear();
  host_labels_.clear();
  host_weights_.clear();
  const bool is_weighted =
      std::ranges::any_of(examples, [&](size_t i) { return data.WeightOf(i) != 1; });
  for (const size_t i : examples) {
    const float* numbers = data.numbers.data() + i * plan_.numbers;
    host_numbers_.insert(host_numbers_.end(), numbers, numbers + plan_.numbers);
    host_numbers_.insert(host_numbers_.end(), statistics, statistics + plan_.statistics());
    statistics += plan_.statistics();
    host_labels_.push_back(data.labels[i]);
    if (is_weighted) host_weights_.insert(host_weights_.end(), plan_.outputs, data.WeightOf(i));
    if (plan_.target)
      host_targets_.push_back(static_cast<float>(plan_.target->Standardise(data.targets[i])));
  }
  Upload(host_numbers_, numbers_);
  examples_ = {rows_, ids.columns.size(), Upload(ids.example_offsets, example_offsets_),
               Upload(ids.columns, columns_), Upload(ids.values, values_)};
  if (!top_) return;
  bags_ = examples_;
  bags_.rows = rows_ * plan_.fields;
  bags_.offsets = Upload(ids.bag_offsets, bag_offsets_);
}

void FactorNetwork::Forward(const float* weights, const float* factors) {
  if (rows_ == 0) return;
  Upload(weights, distinct_ * plan_.outputs, weights_);
  Upload(factors, distinct_ * plan_.dim, factors_);
  compute_.Run(ops::SparseProduct{examples_, Rows::Dense(weights_.data(), distinct_, plan_.outputs),
                                  outputs_.data()});
  compute_.Run(
      ops::AddBias{Activation::kNone, bias_.values.data(), rows_, plan_.outputs, outputs_.data()});
  if (over_numbers_) Add(over_numbers_->Forward(numbers_.data(), rows_));
  if (over_pairs_) {
    compute_.Run(
        ops::FactorPairs{examples_, factors_.data(), plan_.dim, sums_.data(), pairs_.data()});
    Add(over_pairs_->Forward(pairs_.data(), rows_));
  }
  if (top_) ForwardDeep();
}

void FactorNetwork::Add(const float* outputs) {
  compute_.Run(ops::Accumulate{outputs, rows_ * plan_.outputs, outputs_.data()});
}

void FactorNetwork::ForwardDeep() {
  compute_.Run(ops::SparseProduct{bags_, Rows::Dense(factors_.data(), distinct_, plan_.dim),
                                  pooled_.data()});
  compute_.Run(ops::CopyColumns{rows_, pooled_width_, pooled_.data(), pooled_width_, joined_.data(),
                                joined_width_});
  if (const size_t width = NumberWidth(plan_); width > 0) {
    const float* numbers = bottom_ ? bottom_->Forward(numbers_.data(), rows_) : numbers_.data();
    compute_.Run(ops::CopyColumns{rows_, width, numbers, width, joined_.data() + pooled_width_,
                                  joined_width_});
  }
  if (is_dlrm()) {
    compute_.Run(ops::DotInteraction{joined_.data(), rows_, joined_width_ / plan_.dim, plan_.dim,
                                     dots_.data()});
  }
  Add(top_->Forward(is_dlrm() ? dots_.data() : joined_.data(), rows_));
  if (crosses_) Add(over_crosses_->Forward(crosses_->Forward(joined_.data(), rows_), rows_));
}

void FactorNetwork::Backward(size_t batch_size, const MergedIds& ids) {
  weight_gradient_.Reserve(compute_.device(), distinct_ * plan_.outputs);
  factor_gradient_.Reserve(compute_.device(), distinct_ * plan_.dim);
  if (rows_ == 0) {
    for (const Parameter* each : parameters_)
      compute_.Run(ops::Fill{0, each->gradient.size(), each->gradient.data()});
    return;
  }
  ComputeLoss(batch_size);
  float* gradient = output_gradient_.data();
  if (!host_weights_.empty()) {
    compute_.Run(ops::MultiplyAdd{gradient, Upload(host_weights_, example_weights_), nullptr,
                                  host_weights_.size(), gradient});
  }
  compute_.Multiply({ones_.data(), 1, rows_}, {gradient, rows_, plan_.outputs},
                    bias_.gradient.data());
  if (over_numbers_) over_numbers_->Backward(gradient, nullptr);
  if (over_pairs_) over_pairs_->Backward(gradient, pair_gradient_.data());
  if (top_) BackwardDeep();

  BackwardTables(ids);
}

// The gradient of a sparse product's dense side is the transposed product.
void FactorNetwork::BackwardTables(const MergedIds& ids) {
  Csr by_id{distinct_, ids.columns.size(), Upload(ids.transposed_offsets, transposed_offsets_),
            Upload(ids.transposed_examples, transposed_examples_),
            Upload(ids.transposed_values, transposed_values_)};
  row_sums_.Run(ops::SparseProduct{
      by_id, Rows::Dense(output_gradient_.data(), rows_, plan_.outputs), weight_gradient_.data()});
  if (over_pairs_) {
    row_sums_.Run(
        ops::FactorGradient{by_id, factors_.data(), plan_.dim, sums_.data(), pair_gradient_.data(),
                            factor_gradient_.data(), joined_gradient_.data(), NumberWidth(plan_),
                            top_ ? Upload(ids.transposed_bags, transposed_bags_) : nullptr});
  } else if (is_dlrm()) {
    // joined_gradient_ is a matrix with a row for each bag, and one more after each example's if
    // there is a bottom MLP.
    host_bag_rows_.assign(ids.transposed_bags.begin(), ids.transposed_bags.end());
    if (bottom_) {
      for (size_t i = 0; i < by_id.entries; ++i) host_bag_rows_[i] += ids.transposed_examples[i];
    }
    by_id.columns = Upload(host_bag_rows_, transposed_bags_);
    const Rows gradient =
        Rows::Dense(joined_gradient_.data(), rows_ * joined_width_ / plan_.dim, plan_.dim);
    row_sums_.Run(ops::SparseProduct{by_id, gradient, factor_gradient_.data()});
  }
}

void FactorNetwork::ComputeLoss(size_t batch_size) {
  const float scale = 1 / static_cast<float>(batch_size);
  if (plan_.target) {
    return compute_.Run(ops::PointwiseLoss{.kind = ops::PointwiseLoss::Kind::kSquared,
                                           .predictions = outputs_.data(),
                                           .targets = Upload(host_targets_, targets_),
                                           .count = rows_,
                                           .scale = scale,
                                           .losses = losses_.data(),
                                           .gradient = output_gradient_.data()});
  }
  compute_.Run(ops::CrossEntropy{outputs_.data(), rows_, plan_.outputs,
                                 Upload(host_labels_, labels_), 0, scale, losses_.data(),
                                 output_gradient_.data()});
}

void FactorNetwork::BackwardDeep() {
  top_->Backward(output_gradient_.data(),
                 is_dlrm() ? dot_gradient_.data() : joined_gradient_.data());
  if (crosses_) {
    over_crosses_->Backward(output_gradient_.data(), cross_gradient_.data());
    crosses_->Backward(cross_gradient_.data(), joined_gradient_.data());
  }
  if (!is_dlrm()) return;
  compute_.Run(ops::DotInteractionGradient{joined_.data(), dot_gradient_.data(), rows_,
                                           joined_width_ / plan_.dim, plan_.dim,
                                           joined_gradient_.data()});
  if (!bottom_) return;
  compute_.Run(ops::CopyColumns{rows_, plan_.dim, joined_gradient_.data() + pooled_width_,
                                joined_width_, bottom_gradient_.data(), plan_.dim});
  bottom_->Backward(bottom_gradient_.data(), nullptr);
}

void FactorNetwork::ReadResults(float* losses, float* weight_gradients,
                                float* factor_gradients) const {
  losses_.Download(rows_, losses);
  weight_gradient_.Download(distinct_ * plan_.outputs, weight_gradients);
  factor_gradient_.Download(distinct_ * plan_.dim, factor_gradients);
  compute_.device().Synchronize();
  for (size_t i = 0; i < rows_ && !host_weights_.empty(); ++i)
    losses[i] *= host_weights_[i * plan_.outputs];
}

}  // namespace kvtrain

#include "worker/models/layers/layer_stack.h"

#include <algorithm>

namespace kvtrain {

LayerStack::LayerStack(Compute& compute, const NetworkPlan& plan, BatchPart part,
                       size_t max_examples, uint64_t seed)
    : compute_(compute),
      part_(part),
      inputs_(plan.layers.front().input.size()),
      logits_(plan.layers.back().output.size()),
      label_smoothing_(plan.label_smoothing),
      host_pixels_(part.MaxSize(max_examples) * inputs_),
      host_labels_(part.MaxSize(max_examples)),
      pixels_(compute.device(), host_pixels_.size()),
      labels_(compute.device(), host_labels_.size()),
      dropout_seed_(compute.device(), 1),
      input_(compute.device(), host_pixels_.size()),
      losses_(compute.device(), host_labels_.size()) {
  const size_t max_rows = part.MaxSize(max_examples);
  for (const LayerPlan& layer : plan.layers) {
    const size_t number = nodes_.size();
    const size_t values = max_rows * layer.output.size();
    nodes_.push_back(
        {MakeLayer(layer, {compute, max_rows, number, Random(seed).Fork(~stages_.size())}),
         DeviceArray<float>(compute.device(), values),
         DeviceArray<float>(compute.device(), values)});
    Layer& made = *nodes_.back().layer;
    if (!made.parameters.empty()) {
      if (stages_.empty()) {
        first_trained_ = number;
        if (!made.statistics.empty()) unused_gradient_ = {compute.device(), values};
      }
      stages_.push_back({&made, stages_.empty() ? 0 : number});
    }
    if (!stages_.empty()) stages_.back().end = nodes_.size();
  }
  for (Stage& stage : stages_) {
    stage.forward = compute.Capture([this, &stage] { QueueForward(stage); });
    stage.backward = compute.Capture([this, &stage] { QueueBackward(stage); });
  }
  // The store reads the initial values on another stream.
  compute.device().Synchronize();
}

void LayerStack::Load(const Dataset& data, std::span<const size_t> batch,
                      std::optional<uint64_t> dropout_seed) {
  const std::span<const size_t> examples = part_.Of(batch);
  batch_size_ = batch.size();
  rows_ = examples.size();
  training_ = dropout_seed.has_value();
  for (size_t i = 0; i < rows_; ++i) {
    std::copy_n(&data.pixels[examples[i] * inputs_], inputs_, &host_pixels_[i * inputs_]);
    host_labels_[i] = data.labels[examples[i]];
  }
  pixels_.Upload(host_pixels_.data(), rows_ * inputs_);
  if (!training_) return;
  labels_.Upload(host_labels_.data(), rows_);
  dropout_seed_.Upload(&*dropout_seed, 1);
}

void LayerStack::ReadLogits(float* logits) const {
  nodes_.back().output.Download(rows_ * logits_, logits + part_.First(batch_size_) * logits_);
}

void LayerStack::ReadLosses(float* losses) const {
  losses_.Download(rows_, losses + part_.First(batch_size_));
}

Pass LayerStack::PassThrough(size_t node) const {
  return {
      .rows = rows_,
      .training = training_,
      .dropout_seed = dropout_seed_.data(),
      .first_row = part_.First(batch_size_),
      .input = node == 0 ? input_.data() : nodes_[node - 1].output.data(),
      .output = nodes_[node].output.data(),
      .output_gradient = nodes_[node].output_gradient.data(),
      .input_gradient =
          node > first_trained_ ? nodes_[node - 1].output_gradient.data() : unused_gradient_.data(),
  };
}

void LayerStack::QueueForward(const Stage& stage) {
  if (rows_ == 0) return;
  if (stage.begin == 0) {
    compute_.Run(ops::ScalePixels{pixels_.data(), rows_ * inputs_, input_.data()});
  }
  for (size_t i = stage.begin; i < stage.end; ++i) nodes_[i].layer->Forward(PassThrough(i));
}

void LayerStack::QueueBackward(const Stage& stage) {
  if (rows_ == 0) {
    for (const Parameter& parameter : stage.owner->parameters) {
      compute_.Run(ops::Fill{0, parameter.gradient.size(), parameter.gradient.data()});
    }
    return;
  }
  if (stage.end == nodes_.size()) {
    const Node& last = nodes_.back();
    compute_.Run(ops::CrossEntropy{last.output.data(), rows_, logits_, labels_.data(),
                                   label_smoothing_, 1 / static_cast<float>(batch_size_),
                                   losses_.data(), last.output_gradient.data()});
  }
  for (size_t i = stage.end; i-- > std::max(stage.begin, first_trained_);) {
    nodes_[i].layer->Backward(PassThrough(i));
  }
}

}  // namespace kvtrain

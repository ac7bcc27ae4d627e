#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/data/batches/batch_part.h"
#include "worker/data/dataset.h"
#include "worker/models/layers/layer.h"

namespace kvtrain {

// A stack of layers and its loss on one processor, which takes one part of each batch.
//
// It runs in stages, each a layer with parameters and those without that follow it, so that the
// caller can bring in a stage's values just before its forward pass and send its gradients right
// after its backward pass. The calls only queue work.
class LayerStack {
 public:
  LayerStack(Compute& compute, const NetworkPlan& plan, BatchPart part, size_t max_examples,
             uint64_t seed);
  LayerStack(const LayerStack&) = delete;
  LayerStack& operator=(const LayerStack&) = delete;

  size_t stages() const { return stages_.size(); }
  // The stage's layer that has parameters.
  Layer& LayerOf(size_t stage) const { return *stages_[stage].owner; }

  // Loads this processor's part of a whole batch: for training with `dropout_seed`, and for
  // prediction without one.
  void Load(const Dataset& data, std::span<const size_t> batch,
            std::optional<uint64_t> dropout_seed);

  void Forward(size_t stage) { stages_[stage].forward->Run(Variant()); }
  // Computes this part's term of the gradient of the whole batch's mean loss.
  void Backward(size_t stage) { stages_[stage].backward->Run(Variant()); }
  // Lets the store read the stage's gradients, and overwrite its values.
  void ReleaseToStore(size_t stage) { stages_[stage].backward->ReleaseToStore(); }

  // These wait for the device. They write this part's range of arrays for the whole batch.
  void ReadLogits(float* logits) const;
  void ReadLosses(float* losses) const;

 private:
  struct Node {
    std::unique_ptr<Layer> layer;
    DeviceArray<float> output;
    DeviceArray<float> output_gradient;
  };

  struct Stage {
    Layer* owner;
    // The stage has the nodes from `begin` up to `end`. Only the first stage has any before its
    // owner.
    size_t begin;
    size_t end;
    std::unique_ptr<Graph> forward;
    std::unique_ptr<Graph> backward;
  };

  // Identifies all that the queued work depends on, for Graph::Run.
  size_t Variant() const { return 2 * batch_size_ + (training_ ? 1 : 0); }
  Pass PassThrough(size_t node) const;
  void QueueForward(const Stage& stage);
  void QueueBackward(const Stage& stage);

  Compute& compute_;
  const BatchPart part_;
  const size_t inputs_;
  const size_t logits_;
  const float label_smoothing_;

  size_t batch_size_ = 0;
  size_t rows_ = 0;
  bool training_ = false;

  std::vector<uint8_t> host_pixels_;
  std::vector<int32_t> host_labels_;
  DeviceArray<uint8_t> pixels_;
  DeviceArray<int32_t> labels_;
  DeviceArray<uint64_t> dropout_seed_;
  DeviceArray<float> input_;
  // Needed only if batch norm is the first layer with parameters: it always writes this gradient.
  DeviceArray<float> unused_gradient_;
  DeviceArray<float> losses_;
  std::vector<Node> nodes_;
  size_t first_trained_ = 0;
  std::vector<Stage> stages_;
};

}  // namespace kvtrain

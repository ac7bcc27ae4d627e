#include "worker/models/network_model.h"

#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/models/layers/layer_stack.h"
#include "worker/models/shared_parameters.h"

namespace kvtrain {
namespace {

class NetworkModel final : public Model {
 public:
  NetworkModel(const ModelContext& context, const NetworkPlan& plan)
      : group_(context.computes),
        dropout_random_(Random(context.seed).Fork(kDropoutPurpose).Fork(context.store.rank())),
        losses_(context.max_examples) {
    for (size_t i = 0; i < group_.size(); ++i) {
      copies_.emplace_back(group_[i], plan, BatchPart{i, group_.size()}, context.max_examples,
                           context.seed);
    }
    for (size_t stage = 0; stage < copies_[0].stages(); ++stage) {
      std::vector<std::vector<const Parameter*>> parameters(copies_.size());
      for (size_t i = 0; i < copies_.size(); ++i) {
        for (const Parameter& each : copies_[i].LayerOf(stage).parameters)
          parameters[i].push_back(&each);
      }
      stages_.emplace_back(context, parameters);
    }
  }

  absl::Status Declare() {
    for (SharedParameters& stage : stages_) KVTRAIN_TRY(stage.Declare());
    return Refresh(/*exact=*/false);
  }

  size_t scoring_batch() const override { return losses_.size(); }

  absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples,
                              uint64_t step) override {
    KVTRAIN_TRY(Forward(data, examples, dropout_random_.Fork(step).Bits()));
    // A push returns once its gradient has been read. So a GPU is first given the whole backward
    // pass, to work on meanwhile, while the CPU sends each gradient before it computes the next.
    const bool asynchronous = &group_[0].store_device() != &group_[0].device();
    for (size_t stage = stages_.size(); stage-- > 0;) {
      for (LayerStack& copy : copies_) copy.Backward(stage);
      if (!asynchronous) KVTRAIN_TRY(Exchange(stage, examples.size()));
    }
    for (size_t stage = stages_.size(); asynchronous && stage-- > 0;) {
      KVTRAIN_TRY(Exchange(stage, examples.size()));
    }
    for (LayerStack& copy : copies_) copy.ReadLosses(losses_.data());
    KVTRAIN_TRY(CheckDevices(group_));
    return std::accumulate(losses_.data(), losses_.data() + examples.size(), 0.0);
  }

  absl::Status AwaitParameters() override {
    for (SharedParameters& stage : stages_) KVTRAIN_TRY(stage.Await());
    return absl::OkStatus();
  }

  absl::Status Refresh(bool exact) override {
    KVTRAIN_TRY(AwaitParameters());
    for (SharedParameters& stage : stages_) stage.Pull(exact);
    return AwaitParameters();
  }

  std::vector<std::vector<const Parameter*>> Statistics() const override {
    std::vector<std::vector<const Parameter*>> statistics(copies_.size());
    for (size_t i = 0; i < copies_.size(); ++i) {
      for (size_t stage = 0; stage < stages_.size(); ++stage) {
        for (const Parameter& each : copies_[i].LayerOf(stage).statistics)
          statistics[i].push_back(&each);
      }
    }
    return statistics;
  }

  absl::Status Predict(const Dataset& data, std::span<const size_t> examples,
                       float* logits) override {
    const std::lock_guard lock(predicting_);
    KVTRAIN_TRY(Forward(data, examples, std::nullopt));
    for (const LayerStack& copy : copies_) copy.ReadLogits(logits);
    return CheckDevices(group_);
  }

  absl::StatusOr<std::vector<NamedTensor>> Export() override {
    std::vector<NamedTensor> tensors;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      const Layer& layer = copies_[0].LayerOf(stage);
      for (const auto* list : {&layer.parameters, &layer.statistics}) {
        for (const Parameter& each : *list) tensors.push_back(Exported(each));
      }
    }
    KVTRAIN_TRY(CheckDevices(group_));
    return tensors;
  }

  KVStore::Keys DenseKeys() const override {
    KVStore::Keys keys;
    for (const SharedParameters& stage : stages_) stage.AppendKeys(keys);
    return keys;
  }

 private:
  static constexpr uint64_t kDropoutPurpose = uint64_t{1} << 62;

  absl::Status Forward(const Dataset& data, std::span<const size_t> examples,
                       std::optional<uint64_t> dropout_seed) {
    for (LayerStack& copy : copies_) copy.Load(data, examples, dropout_seed);
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      KVTRAIN_TRY(stages_[stage].Await());
      for (LayerStack& copy : copies_) copy.Forward(stage);
    }
    return absl::OkStatus();
  }

  absl::Status Exchange(size_t stage, size_t examples) {
    for (LayerStack& copy : copies_) copy.ReleaseToStore(stage);
    // Earlier stages go first, because the next step needs them first.
    return stages_[stage].Exchange({-static_cast<int>(stage), static_cast<double>(examples)});
  }

  ComputeGroup& group_;
  const Random dropout_random_;
  std::vector<float> losses_;
  std::mutex predicting_;
  std::deque<LayerStack> copies_;
  // Pending pulls write to the first copy, so the stages are destroyed before it.
  std::deque<SharedParameters> stages_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> MakeNetworkModel(const ModelContext& context,
                                                        const NetworkPlan& plan) {
  auto model = std::make_unique<NetworkModel>(context, plan);
  KVTRAIN_TRY(model->Declare());
  return model;
}

}  // namespace kvtrain

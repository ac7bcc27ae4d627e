#include "worker/models/network_model.h"

#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/layers/layer_stack.h"
#include "worker/models/shared_parameters.h"

namespace kvtrain {
namespace {

class NetworkModel final : public Model {
 public:
  NetworkModel(const ModelContext& context, const NetworkPlan& plan)
      : store_(context.store),
        group_(context.computes),
        noise_(Random(context.seed).Fork(kNoisePurpose).Fork(store_.rank())),
        losses_(context.most_examples),
        examples_since_refresh_(group_.size()) {
    for (size_t i = 0; i < group_.size(); ++i) {
      copies_.emplace_back(group_[i], plan, BatchPart{i, group_.size()}, context.most_examples,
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
    return Pull(/*exact=*/false);
  }

  size_t scoring_batch() const override { return losses_.size(); }

  absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples,
                              uint64_t step) override {
    KVTRAIN_TRY(Forward(data, examples, noise_.Fork(step).Bits()));
    // A push returns once its gradient has been read. So a GPU is first given the whole backward
    // pass, to work on meanwhile, while the CPU sends each gradient before it computes the next.
    const bool works_meanwhile = &group_[0].store_device() != &group_[0].device();
    for (size_t stage = stages_.size(); stage-- > 0;) {
      for (LayerStack& copy : copies_) copy.Backward(stage);
      if (!works_meanwhile) KVTRAIN_TRY(Exchange(stage, examples.size()));
    }
    for (size_t stage = stages_.size(); works_meanwhile && stage-- > 0;) {
      KVTRAIN_TRY(Exchange(stage, examples.size()));
    }
    for (size_t i = 0; i < copies_.size(); ++i) {
      copies_[i].ReadLosses(losses_.data());
      examples_since_refresh_[i] += copies_[i].rows();
    }
    KVTRAIN_TRY(CheckDevices(group_));
    return std::accumulate(losses_.data(), losses_.data() + examples.size(), 0.0);
  }

  absl::Status Settle() override {
    for (SharedParameters& stage : stages_) KVTRAIN_TRY(stage.Await());
    return absl::OkStatus();
  }

  absl::Status Refresh(bool exact) override {
    KVTRAIN_TRY(Settle());
    KVTRAIN_TRY(Pull(exact));
    return AverageStatistics();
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

 private:
  static constexpr uint64_t kNoisePurpose = uint64_t{1} << 62;

  absl::Status Forward(const Dataset& data, std::span<const size_t> examples,
                       std::optional<uint64_t> noise_key) {
    for (LayerStack& copy : copies_) copy.Load(data, examples, noise_key);
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      KVTRAIN_TRY(stages_[stage].Await());
      for (LayerStack& copy : copies_) copy.Forward(stage);
    }
    return absl::OkStatus();
  }

  absl::Status Exchange(size_t stage, size_t examples) {
    for (LayerStack& copy : copies_) copy.HandOver(stage);
    // Earlier stages go first, because the next step needs them first.
    return stages_[stage].Exchange({-static_cast<int>(stage), static_cast<double>(examples)});
  }

  absl::Status Pull(bool exact) {
    for (SharedParameters& stage : stages_) stage.Pull(exact);
    return Settle();
  }

  // Calls visit(statistic, i) for each running statistic of a copy, where i is the place of its
  // first value among those of all of them.
  template <typename Visit>
  static size_t ForEachStatistic(LayerStack& copy, const Visit& visit) {
    size_t count = 0;
    for (size_t stage = 0; stage < copy.stages(); ++stage) {
      for (const Parameter& statistic : copy.LayerOf(stage).statistics) {
        visit(statistic, count);
        count += statistic.values.size();
      }
    }
    return count;
  }

  // Each copy on each worker has followed its own batches. Here all take the mean, weighted by
  // their examples, which the store sums in rank order.
  absl::Status AverageStatistics() {
    const size_t count = ForEachStatistic(copies_[0], [](const Parameter&, size_t) {});
    if (count == 0) return absl::OkStatus();
    std::vector<double> sums(count + 1);
    double& all_examples = sums.back();
    for (size_t i = 0; i < copies_.size(); ++i) {
      const auto examples = static_cast<double>(std::exchange(examples_since_refresh_[i], 0));
      all_examples += examples;
      ForEachStatistic(copies_[i], [&](const Parameter& statistic, size_t place) {
        const NamedTensor own = Exported(statistic);
        for (const float value : std::get<std::vector<float>>(own.values))
          sums[place++] += examples * value;
      });
    }
    KVTRAIN_TRY(SumOverWorkers(store_, "kvtrain/statistics", sums));
    if (all_examples == 0) return absl::OkStatus();

    std::vector<float> means(count);
    for (size_t i = 0; i < count; ++i) means[i] = static_cast<float>(sums[i] / all_examples);
    for (LayerStack& copy : copies_) {
      ForEachStatistic(copy, [&](const Parameter& statistic, size_t place) {
        statistic.values.Upload(&means[place], statistic.values.size());
      });
    }
    return CheckDevices(group_);
  }

  KVStore& store_;
  ComputeGroup& group_;
  const Random noise_;
  std::vector<float> losses_;
  std::vector<size_t> examples_since_refresh_;
  std::mutex predicting_;
  std::deque<LayerStack> copies_;
  // Their futures write to the first copy, so they are destroyed before it.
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

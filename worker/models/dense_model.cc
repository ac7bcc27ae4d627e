#include "worker/models/dense_model.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kvstore/base/status.h"
#include "kvstore/client/tensor_access.h"
#include "worker/layers/dense_layer.h"

namespace kvtrain {
namespace {

class DenseModel final : public Model {
 public:
  DenseModel(const ModelContext& context, const std::vector<size_t>& hidden_units)
      : store_(context.store),
        compute_(context.compute),
        device_(context.compute.device()),
        host_inputs_(context.most_examples * context.width),
        host_labels_(context.most_examples),
        host_losses_(context.most_examples),
        inputs_(device_, host_inputs_.size()),
        labels_(device_, context.most_examples),
        losses_(device_, context.most_examples) {
    size_t inputs = context.width;
    for (size_t i = 0; i <= hidden_units.size(); ++i) {
      const bool last = i == hidden_units.size();
      const size_t outputs = last ? context.outputs : hidden_units[i];
      stages_.push_back({DenseLayer(compute_, absl::StrCat("fc", i + 1), inputs, outputs,
                                    last ? Activation::kNone : Activation::kRelu,
                                    context.most_examples, Random(context.seed).Fork(~i))});
      inputs = outputs;
    }
  }

  absl::Status Declare() {
    KVTRAIN_TRY(CheckDevice(&device_));
    for (Stage& stage : stages_) {
      for (const Parameter& parameter : stage.layer.parameters()) {
        KVTRAIN_TRY(store_.broadcast(parameter.name, AsConst(parameter.value_tensor()),
                                     parameter.value_tensor(), {.shape = parameter.shape}));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Step(const Dataset& data, std::span<const size_t> examples) override {
    const size_t rows = examples.size();
    for (size_t i = 0; i < rows; ++i) host_labels_[i] = data.labels[examples[i]];
    device_.Upload(host_labels_.data(), rows * sizeof(int32_t), labels_.data());
    KVTRAIN_ASSIGN(const Matrix logits, Forward(data, examples));
    compute_.CrossEntropy(logits, labels_.data(), losses_.data(),
                          stages_.back().layer.output_gradient());

    for (size_t i = stages_.size(); i-- > 0;) {
      Stage& stage = stages_[i];
      stage.layer.Backward(i == 0 ? nullptr : stages_[i - 1].layer.output_gradient());
      // Earlier layers go first, because the next step needs them first.
      const PushOptions options{-static_cast<int>(i), static_cast<double>(rows)};
      for (size_t p = 0; p < stage.arrivals.size(); ++p) {
        const Parameter& parameter = stage.layer.parameters()[p];
        stage.arrivals[p] = store_.pushpull_async(parameter.name, parameter.gradient_tensor(),
                                                  parameter.value_tensor(), options);
      }
    }
    device_.Download(losses_.data(), rows * sizeof(float), host_losses_.data());
    KVTRAIN_TRY(CheckDevice(&device_));
    return std::accumulate(host_losses_.data(), host_losses_.data() + rows, 0.0);
  }

  absl::Status Settle() override {
    for (Stage& stage : stages_) KVTRAIN_TRY(stage.Await());
    return absl::OkStatus();
  }

  absl::Status Refresh(bool exact) override {
    KVTRAIN_TRY(Settle());
    for (Stage& stage : stages_) {
      for (size_t p = 0; p < stage.arrivals.size(); ++p) {
        const Parameter& parameter = stage.layer.parameters()[p];
        stage.arrivals[p] =
            store_.pull_async(parameter.name, parameter.value_tensor(), {.exact = exact});
      }
    }
    return Settle();
  }

  absl::Status Predict(const Dataset& data, std::span<const size_t> examples,
                       float* logits) override {
    KVTRAIN_ASSIGN(const Matrix outputs, Forward(data, examples));
    device_.Download(outputs.values, outputs.rows * outputs.columns * sizeof(float), logits);
    return CheckDevice(&device_);
  }

  absl::StatusOr<std::vector<NamedTensor>> Export() override {
    std::vector<NamedTensor> tensors;
    for (Stage& stage : stages_) {
      for (const Parameter& parameter : stage.layer.parameters()) {
        std::vector<float> values(parameter.values.size());
        device_.Download(parameter.values.data(), values.size() * sizeof(float), values.data());
        tensors.push_back({parameter.name, parameter.shape, std::move(values)});
      }
    }
    KVTRAIN_TRY(CheckDevice(&device_));
    return tensors;
  }

 private:
  struct Stage {
    absl::Status Await() {
      for (Future& arrival : arrivals) KVTRAIN_TRY(arrival.wait());
      return absl::OkStatus();
    }

    DenseLayer layer;
    // One for each parameter. They write to the layer, so they are destroyed before it.
    std::array<Future, 2> arrivals;
  };

  absl::StatusOr<Matrix> Forward(const Dataset& data, std::span<const size_t> examples) {
    for (size_t i = 0; i < examples.size(); ++i) {
      const uint8_t* image = &data.pixels[examples[i] * data.width];
      std::transform(image, image + data.width, &host_inputs_[i * data.width],
                     [](uint8_t pixel) { return static_cast<float>(pixel) * (1.0F / 255); });
    }
    device_.Upload(host_inputs_.data(), examples.size() * data.width * sizeof(float),
                   inputs_.data());
    Matrix values{inputs_.data(), examples.size(), data.width};
    for (Stage& stage : stages_) {
      KVTRAIN_TRY(stage.Await());
      values = stage.layer.Forward(values);
    }
    return values;
  }

  KVStore& store_;
  Compute& compute_;
  Device& device_;
  std::vector<float> host_inputs_;
  std::vector<int32_t> host_labels_;
  std::vector<float> host_losses_;
  DeviceArray<float> inputs_;
  DeviceArray<int32_t> labels_;
  DeviceArray<float> losses_;
  std::vector<Stage> stages_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> MakeDenseModel(const ModelContext& context,
                                                      const std::vector<size_t>& hidden_units) {
  auto model = std::make_unique<DenseModel>(context, hidden_units);
  KVTRAIN_TRY(model->Declare());
  return model;
}

}  // namespace kvtrain

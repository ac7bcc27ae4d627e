#include <algorithm>
#include <vector>

#include "kernels/cuda/libraries/cudnn_objects.cuh"

namespace kvtrain::cuda {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr size_t kMaxWorkspaceBytes = size_t{1} << 30;

// What each primitive starts from.
struct Setting {
  CudaCompute& compute;
  Stream& stream;
  cudnnHandle_t cudnn;
  Shape input;
  size_t batch;
};

class Convolver final : public Primitive, private Setting {
 public:
  Convolver(const Convolution& spec, const Setting& setting)
      : Setting(setting),
        output_(spec.window.Over(input, spec.channels)),
        taps_(spec.window.kernel * spec.window.kernel),
        x_(stream, batch, input),
        y_(stream, batch, output_),
        w_(stream),
        convolution_(stream),
        weight_(compute.device(), spec.channels * taps_ * input.channels),
        weight_gradient_(compute.device(), weight_.size()),
        ones_(compute.device(), batch * output_.pixels()) {
    const int kernel = Int(spec.window.kernel);
    const int stride = Int(spec.window.stride);
    const int padding = Int(spec.window.padding);
    KVTRAIN_CUDNN(stream, cudnnSetFilter4dDescriptor, w_, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                  Int(spec.channels), Int(input.channels), kernel, kernel);
    KVTRAIN_CUDNN(stream, cudnnSetConvolution2dDescriptor, convolution_, padding, padding, stride,
                  stride, 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    // The default would round the operands to TF32.
    KVTRAIN_CUDNN(stream, cudnnSetConvolutionMathType, convolution_, CUDNN_FMA_MATH);

    size_t bytes = 0;
    forward_ = Choose<cudnnConvolutionFwdAlgoPerf_t>(
        Cudnn().cudnnGetConvolutionForwardAlgorithm_v7,
        Cudnn().cudnnGetConvolutionForwardWorkspaceSize, bytes, x_, w_, convolution_, y_);
    to_input_ = Choose<cudnnConvolutionBwdDataAlgoPerf_t>(
        Cudnn().cudnnGetConvolutionBackwardDataAlgorithm_v7,
        Cudnn().cudnnGetConvolutionBackwardDataWorkspaceSize, bytes, w_, y_, convolution_, x_);
    to_weight_ = Choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
        Cudnn().cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        Cudnn().cudnnGetConvolutionBackwardFilterWorkspaceSize, bytes, x_, y_, convolution_, w_);
    workspace_ = DeviceArray<char>(compute.device(), bytes);
    compute.Run(ops::Fill{1, ones_.size(), ones_.data()});
  }

  void Forward(const Operands& at, bool /*training*/) override {
    // With images in NHWC, cuDNN wants the filters' channels last too.
    compute.Run(ops::Transpose{at.weight, output_.channels, input.channels, taps_, weight_.data()});
    KVTRAIN_CUDNN(stream, cudnnConvolutionForward, cudnn, &kOne, x_, at.input, w_, weight_.data(),
                  convolution_, forward_, workspace_.data(), workspace_.size(), &kZero, y_,
                  at.output);
    compute.Run(
        ops::AddBias{Activation::kNone, at.bias, ones_.size(), output_.channels, at.output});
  }

  void Backward(const Operands& at) override {
    if (at.input_gradient != nullptr) {
      KVTRAIN_CUDNN(stream, cudnnConvolutionBackwardData, cudnn, &kOne, w_, weight_.data(), y_,
                    at.output_gradient, convolution_, to_input_, workspace_.data(),
                    workspace_.size(), &kZero, x_, at.input_gradient);
    }
    KVTRAIN_CUDNN(stream, cudnnConvolutionBackwardFilter, cudnn, &kOne, x_, at.input, y_,
                  at.output_gradient, convolution_, to_weight_, workspace_.data(),
                  workspace_.size(), &kZero, w_, weight_gradient_.data());
    compute.Run(ops::Transpose{weight_gradient_.data(), output_.channels, taps_, input.channels,
                               at.weight_gradient});
    compute.Multiply({ones_.data(), 1, ones_.size()},
                     {at.output_gradient, ones_.size(), output_.channels}, at.bias_gradient);
  }

 private:
  // The deterministic algorithm that cuDNN expects to be fastest. Timing them instead would let two
  // runs choose differently. Raises `workspace_bytes` to what it needs.
  template <typename Choice, typename Rank, typename Measure, typename... Descriptors>
  decltype(Choice::algo) Choose(Rank rank, Measure measure, size_t& workspace_bytes,
                                const Descriptors&... descriptors) {
    // There are up to 8 algorithms, each with and without tensor cores.
    std::vector<Choice> choices(16);
    int count = 0;
    decltype(Choice::algo) chosen{};
    stream.Run([&](cudaStream_t) {
      CheckCudnn(stream, rank(cudnn, descriptors..., Int(choices.size()), &count, choices.data()),
                 "ranking cuDNN's convolutions");
      for (int i = 0; i < count; ++i) {
        const Choice& choice = choices[i];
        size_t bytes = 0;
        if (choice.status == CUDNN_STATUS_SUCCESS && choice.determinism == CUDNN_DETERMINISTIC &&
            measure(cudnn, descriptors..., choice.algo, &bytes) == CUDNN_STATUS_SUCCESS &&
            bytes <= kMaxWorkspaceBytes) {
          chosen = choice.algo;
          workspace_bytes = std::max(workspace_bytes, bytes);
          return;
        }
      }
      stream.Fail("cuDNN has no deterministic convolution for this shape within 1 GiB of scratch");
    });
    return chosen;
  }

  const Shape output_;
  const size_t taps_;
  const ImageDescriptor x_;
  const ImageDescriptor y_;
  const FilterDescriptor w_;
  const ConvolutionDescriptor convolution_;
  const DeviceArray<float> weight_;
  const DeviceArray<float> weight_gradient_;
  const DeviceArray<float> ones_;
  DeviceArray<char> workspace_;
  cudnnConvolutionFwdAlgo_t forward_;
  cudnnConvolutionBwdDataAlgo_t to_input_;
  cudnnConvolutionBwdFilterAlgo_t to_weight_;
};

class Pooler final : public Primitive, private Setting {
 public:
  Pooler(const Pooling& spec, const Setting& setting)
      : Setting(setting),
        x_(stream, batch, input),
        y_(stream, batch, spec.window.Over(input, input.channels)),
        pooling_(stream) {
    const cudnnPoolingMode_t mode = spec.kind == Pooling::Kind::kMax
                                        ? CUDNN_POOLING_MAX_DETERMINISTIC
                                        : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
    const Window& window = spec.window;
    KVTRAIN_CUDNN(stream, cudnnSetPooling2dDescriptor, pooling_, mode, CUDNN_PROPAGATE_NAN,
                  Int(window.kernel), Int(window.kernel), Int(window.padding), Int(window.padding),
                  Int(window.stride), Int(window.stride));
  }

  void Forward(const Operands& at, bool /*training*/) override {
    KVTRAIN_CUDNN(stream, cudnnPoolingForward, cudnn, pooling_, &kOne, x_, at.input, &kZero, y_,
                  at.output);
  }

  void Backward(const Operands& at) override {
    KVTRAIN_CUDNN(stream, cudnnPoolingBackward, cudnn, pooling_, &kOne, y_, at.output, y_,
                  at.output_gradient, x_, at.input, &kZero, x_, at.input_gradient);
  }

 private:
  const ImageDescriptor x_;
  const ImageDescriptor y_;
  const PoolingDescriptor pooling_;
};

class Normalizer final : public Primitive, private Setting {
 public:
  Normalizer(const BatchNorm& spec, const Setting& setting)
      : Setting(setting),
        spec_(spec),
        x_(stream, batch, input),
        channels_(stream),
        mean_(compute.device(), input.channels),
        inverse_deviation_(compute.device(), input.channels) {
    // Otherwise it would train, and fail only at the first validation.
    if (batch > 65535) stream.Fail("cuDNN's batch norm takes at most 65535 examples on one GPU");
    KVTRAIN_CUDNN(stream, cudnnDeriveBNTensorDescriptor, channels_, x_, kMode);
  }

  void Forward(const Operands& at, bool training) override {
    if (!training) {
      KVTRAIN_CUDNN(stream, cudnnBatchNormalizationForwardInference, cudnn, kMode, &kOne, &kZero,
                    x_, at.input, x_, at.output, channels_, at.weight, at.bias, at.running_mean,
                    at.running_variance, spec_.epsilon);
      return;
    }
    const bool has_variance = batch * input.pixels() > 1;
    KVTRAIN_CUDNN(stream, cudnnBatchNormalizationForwardTraining, cudnn, kMode, &kOne, &kZero, x_,
                  at.input, x_, at.output, channels_, at.weight, at.bias, spec_.momentum,
                  has_variance ? at.running_mean : nullptr,
                  has_variance ? at.running_variance : nullptr, spec_.epsilon, mean_.data(),
                  inverse_deviation_.data());
  }

  void Backward(const Operands& at) override {
    KVTRAIN_CUDNN(stream, cudnnBatchNormalizationBackward, cudnn, kMode, &kOne, &kZero, &kOne,
                  &kZero, x_, at.input, x_, at.output_gradient, x_, at.input_gradient, channels_,
                  at.weight, at.weight_gradient, at.bias_gradient, spec_.epsilon, mean_.data(),
                  inverse_deviation_.data());
  }

 private:
  // A vector is an image of one pixel, so this mode serves both.
  static constexpr cudnnBatchNormMode_t kMode = CUDNN_BATCHNORM_SPATIAL;

  const BatchNorm spec_;
  const ImageDescriptor x_;
  const TensorDescriptor channels_;
  const DeviceArray<float> mean_;
  const DeviceArray<float> inverse_deviation_;
};

class CudnnPrimitives final : public PrimitiveMaker {
 public:
  explicit CudnnPrimitives(CudaCompute& compute) : compute_(compute), handle_(compute.stream()) {
    KVTRAIN_CUDNN(compute.stream(), cudnnSetStream, handle_, compute.stream().handle());
  }

  std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                     size_t batch) override {
    const Setting setting{compute_, compute_.stream(), handle_, input, batch};
    if (const auto* convolution = std::get_if<Convolution>(&spec)) {
      return std::make_unique<Convolver>(*convolution, setting);
    }
    if (const auto* pooling = std::get_if<Pooling>(&spec)) {
      return std::make_unique<Pooler>(*pooling, setting);
    }
    return std::make_unique<Normalizer>(std::get<BatchNorm>(spec), setting);
  }

 private:
  CudaCompute& compute_;
  const CudnnHandle handle_;
};

}  // namespace

std::string ImportCudnn() { return Cudnn().error(); }

std::unique_ptr<PrimitiveMaker> PrimitiveMaker::Open(CudaCompute& compute) {
  return std::make_unique<CudnnPrimitives>(compute);
}

}  // namespace kvtrain::cuda

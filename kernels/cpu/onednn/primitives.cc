#include "kernels/cpu/onednn/primitives.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/onednn/call.h"
#include "kernels/cpu/onednn/descriptors.h"
#include "kernels/cpu/onednn/moments.h"

// Declared here because <omp.h> comes with a compiler's own OpenMP, and this is GCC's with any.
extern "C" void omp_set_num_threads(int threads);
extern "C" int omp_get_max_threads();

namespace kvtrain::cpu {
namespace onednn {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using dnnl::algorithm;
using dnnl::prop_kind;

template <typename... Sizes>
dnnl::memory::dims Dims(Sizes... sizes) {
  return {static_cast<dnnl::memory::dim>(sizes)...};
}

dnnl::memory::dims Square(size_t size) { return Dims(size, size); }

Layout Floats(const dnnl::memory::dims& dims, Tag tag) {
  return {dims, dnnl::memory::data_type::f32, tag};
}

struct Setting {
  Layout Images(const Shape& shape) const {
    return Floats(Dims(batch, shape.channels, shape.height, shape.width), Tag::nhwc);
  }

  dnnl::engine engine;
  Shape input;
  size_t batch;
  int threads;
};

// Weights in the layout that a convolution chose, and the call that takes them there or back.
struct Rearranged {
  Rearranged() = default;
  Rearranged(const dnnl::engine& engine, const Layout& from, const Layout& to)
      : values(HostDevice(), std::max(from.get_size(), to.get_size())),
        reorder(dnnl::reorder::primitive_desc(engine, from, engine, to, OwnScratch()),
                {DNNL_ARG_FROM, DNNL_ARG_TO}) {}

  const void* Of(const float* weight) {
    reorder({weight, values.data()});
    return values.data();
  }

  DeviceArray<char> values;
  Call reorder;
};

class Convolver final : public Primitive {
 public:
  Convolver(const Convolution& spec, const Setting& setting) : threads_(setting.threads) {
    const auto& [kernel, stride, padding] = spec.window;
    const Layout input = setting.Images(setting.input);
    const Layout output = setting.Images(spec.window.Over(setting.input, spec.channels));
    const auto weight_dims = Dims(spec.channels, setting.input.channels, kernel, kernel);
    const Layout weight = Floats(weight_dims, Tag::oihw);
    const Layout any = Floats(weight_dims, Tag::any);
    const Layout bias = Floats(Dims(spec.channels), Tag::x);

    const auto forward = DescribeForward<dnnl::convolution_forward>(
        setting.engine, prop_kind::forward_training, algorithm::convolution_direct, input, any,
        bias, output, Square(stride), Square(padding), Square(padding));
    forward_ = Call(forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST});
    forward_weight_ = Rearranged(setting.engine, weight, forward.weights_desc());

    const auto to_input = DescribeBackward<dnnl::convolution_backward_data>(
        forward, algorithm::convolution_direct, input, any, output, Square(stride), Square(padding),
        Square(padding));
    to_input_ = Call(to_input, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC});
    backward_weight_ = Rearranged(setting.engine, weight, to_input.weights_desc());

    const auto to_weight = DescribeBackward<dnnl::convolution_backward_weights>(
        forward, algorithm::convolution_direct, input, any, bias, output, Square(stride),
        Square(padding), Square(padding));
    to_weight_ = Call(to_weight,
                      {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS});
    weight_gradient_ = Rearranged(setting.engine, to_weight.diff_weights_desc(), weight);
  }

  void Forward(const Operands& at, bool /*training*/) override {
    UseThreads(threads_);
    forward_({at.input, forward_weight_.Of(at.weight), at.bias, at.output});
  }

  void Backward(const Operands& at) override {
    UseThreads(threads_);
    if (at.input_gradient != nullptr) {
      to_input_({at.output_gradient, backward_weight_.Of(at.weight), at.input_gradient});
    }
    to_weight_({at.input, at.output_gradient, weight_gradient_.values.data(), at.bias_gradient});
    weight_gradient_.reorder({weight_gradient_.values.data(), at.weight_gradient});
  }

 private:
  const int threads_;
  Call forward_;
  Call to_input_;
  Call to_weight_;
  Rearranged forward_weight_;
  Rearranged backward_weight_;
  Rearranged weight_gradient_;
};

class Pooler final : public Primitive {
 public:
  Pooler(const Pooling& spec, const Setting& setting) : threads_(setting.threads) {
    const auto& [kernel, stride, padding] = spec.window;
    const algorithm kind = spec.kind == Pooling::Kind::kMax
                               ? algorithm::pooling_max
                               : algorithm::pooling_avg_include_padding;
    const Layout input = setting.Images(setting.input);
    const Layout output = setting.Images(spec.window.Over(setting.input, setting.input.channels));
    const auto no_dilation = Square(0);
    const auto forward = DescribeForward<PoolingForward>(
        setting.engine, prop_kind::forward_training, kind, input, output, Square(stride),
        Square(kernel), no_dilation, Square(padding), Square(padding));
    forward_ = Call(forward, {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WORKSPACE});
    backward_ = Call(DescribeBackward<PoolingBackward>(forward, kind, input, output, Square(stride),
                                                       Square(kernel), no_dilation, Square(padding),
                                                       Square(padding)),
                     {DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC, DNNL_ARG_WORKSPACE});
    winners_ = DeviceArray<char>(HostDevice(), forward.workspace_desc().get_size());
  }

  void Forward(const Operands& at, bool /*training*/) override {
    UseThreads(threads_);
    forward_({at.input, at.output, winners_.data()});
  }

  void Backward(const Operands& at) override {
    UseThreads(threads_);
    backward_({at.output_gradient, at.input_gradient, winners_.data()});
  }

 private:
  const int threads_;
  Call forward_;
  Call backward_;
  DeviceArray<char> winners_;
};

class Normalizer final : public Primitive {
 public:
  Normalizer(const BatchNorm& spec, const Setting& setting)
      : threads_(setting.threads),
        momentum_(spec.momentum),
        samples_(setting.batch * setting.input.pixels()),
        sums_(setting.input.channels),
        squares_(setting.input.channels),
        mean_(setting.input.channels),
        variance_(setting.input.channels) {
    using Flags = dnnl::normalization_flags;
    const Flags affine = Flags::use_scale | Flags::use_shift;
    const Layout images = setting.Images(setting.input);
    const auto describe = [&](prop_kind purpose, Flags flags) {
      return DescribeForward<dnnl::batch_normalization_forward>(
          setting.engine, purpose, KVTRAIN_ONEDNN_IN_AND_OUT(images), spec.epsilon, flags);
    };
    normalize_ = Call(describe(prop_kind::forward_inference, affine | Flags::use_global_stats),
                      {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN,
                       DNNL_ARG_VARIANCE, DNNL_ARG_DST});
    const auto forward = describe(prop_kind::forward_training, affine);
    backward_ =
        Call(DescribeBackward<dnnl::batch_normalization_backward>(forward, prop_kind::backward,
                                                                  KVTRAIN_ONEDNN_IN_AND_OUT(images),
                                                                  images, spec.epsilon, affine),
             {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE,
              DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT});
  }

  void Forward(const Operands& at, bool training) override {
    UseThreads(threads_);
    if (!training) {
      return normalize_(
          {at.input, at.weight, at.bias, at.running_mean, at.running_variance, at.output});
    }
    MeasureBatch(at.input);
    normalize_({at.input, at.weight, at.bias, mean_.data(), variance_.data(), at.output});
    if (samples_ == 1) return;
    const float unbias = static_cast<float>(samples_) / static_cast<float>(samples_ - 1);
    for (size_t i = 0; i < mean_.size(); ++i) {
      at.running_mean[i] += momentum_ * (mean_[i] - at.running_mean[i]);
      at.running_variance[i] += momentum_ * (unbias * variance_[i] - at.running_variance[i]);
    }
  }

  void Backward(const Operands& at) override {
    UseThreads(threads_);
    // oneDNN 2 insists on the bias, which it does not use.
    backward_({at.input, at.weight, at.bias, mean_.data(), variance_.data(), at.output_gradient,
               at.input_gradient, at.weight_gradient, at.bias_gradient});
  }

 private:
  // oneDNN would sum in floats, one pixel after another. The many equal values of a background then
  // all round the same way, and the variance is off in its fourth digit.
  void MeasureBatch(const float* input) {
    SumColumnMoments(input, samples_, mean_.size(), sums_.data(), squares_.data());
    const auto count = static_cast<double>(samples_);
    for (size_t i = 0; i < mean_.size(); ++i) {
      const double mean = sums_[i] / count;
      mean_[i] = static_cast<float>(mean);
      variance_[i] = static_cast<float>(std::max(squares_[i] / count - mean * mean, 0.0));
    }
  }

  const int threads_;
  const float momentum_;
  const size_t samples_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  std::vector<float> mean_;
  std::vector<float> variance_;
  Call normalize_;
  Call backward_;
};

}  // namespace
}  // namespace onednn

void UseThreads(int threads) { omp_set_num_threads(threads); }

int ThreadsInUse() { return omp_get_max_threads(); }

std::unique_ptr<Primitive> PrepareWithOneDnn(const PrimitiveSpec& spec, const Shape& input,
                                             size_t batch, int threads) {
  UseThreads(threads);
  const onednn::Setting setting{dnnl::engine(dnnl::engine::kind::cpu, 0), input, batch, threads};
  if (const auto* convolution = std::get_if<Convolution>(&spec)) {
    return std::make_unique<onednn::Convolver>(*convolution, setting);
  }
  if (const auto* pooling = std::get_if<Pooling>(&spec)) {
    return std::make_unique<onednn::Pooler>(*pooling, setting);
  }
  return std::make_unique<onednn::Normalizer>(std::get<BatchNorm>(spec), setting);
}

}  // namespace kvtrain::cpu

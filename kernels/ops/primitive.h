// The operations that oneDNN and cuDNN provide. They follow PyTorch's definitions.
#pragma once

#include <cstddef>
#include <variant>

namespace kvtrain {

// The shape of one example, stored with its channels last (NHWC). A vector has only channels.
struct Shape {
  size_t pixels() const { return height * width; }
  size_t size() const { return channels * pixels(); }

  // For images of the same size from two sources: their shape if they agree, and otherwise a
  // vector.
  Shape CommonWith(const Shape& other) const {
    return height == other.height && width == other.width ? *this : Shape{size()};
  }

  size_t channels = 0;
  size_t height = 1;
  size_t width = 1;
};

// A square that slides over a padded image, which must not be smaller than it.
struct Window {
  Shape Over(const Shape& image, size_t channels) const {
    const auto steps = [&](size_t size) { return (size + 2 * padding - kernel) / stride + 1; };
    return {channels, steps(image.height), steps(image.width)};
  }

  size_t kernel = 1;
  size_t stride = 1;
  size_t padding = 0;
};

// Its weight is [channels, input channels, kernel, kernel].
struct Convolution {
  size_t channels;
  Window window;
};

// Padding, at most half the kernel, counts as zeros in an average and never wins a maximum. Of
// equal maxima, one takes the gradient: on the CPU the first, while cuDNN does not say which.
struct Pooling {
  enum class Kind { kMax, kAverage };

  Kind kind;
  Window window;
};

// Normalizes each channel: in training by the batch's statistics, and otherwise by the running
// ones. A batch with a single value in each channel has no variance, and leaves those alone.
struct BatchNorm {
  float momentum = 0.1F;
  float epsilon = 1e-5F;
};

using PrimitiveSpec = std::variant<Convolution, Pooling, BatchNorm>;

// A convolution, pooling or batch norm, prepared for one shape and batch size. One thread may use
// it at a time.
class Primitive {
 public:
  // Each primitive ignores the operands that it has no use for.
  struct Operands {
    const float* input = nullptr;
    float* output = nullptr;
    const float* weight = nullptr;
    const float* bias = nullptr;
    float* running_mean = nullptr;
    float* running_variance = nullptr;

    const float* output_gradient = nullptr;
    // May be null for a convolution.
    float* input_gradient = nullptr;
    float* weight_gradient = nullptr;
    float* bias_gradient = nullptr;
  };

  virtual ~Primitive() = default;

  virtual void Forward(const Operands& operands, bool training) = 0;
  // Follows a Forward in training, whose input and weight must be as they were then. For pooling,
  // so must the output.
  virtual void Backward(const Operands& operands) = 0;
};

}  // namespace kvtrain

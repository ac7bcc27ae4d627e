#pragma once

#include <memory>

#include "kernels/codec_blocks.h"
#include "kernels/compute.h"
#include "kernels/cpu/cpu_compute.h"

namespace kvtrain {

// Stands in for a GPU, to show that nothing reaches around the device boundary: its pointers crash
// whoever follows them, and it crashes on the host's. Its codecs are the loops that the GPU runs.
class DistantCompute final : public Compute, private Device {
 public:
  Device& device() override { return *this; }

  void Multiply(const Matrix& a, const Matrix& b, float* out) override {
    cpu_->Multiply(Flip(a), Flip(b), Flip(out));
  }
  void BiasForward(Activation activation, const float* bias, size_t rows, size_t columns,
                   float* values) override {
    cpu_->BiasForward(activation, Flip(bias), rows, columns, Flip(values));
  }
  void BiasBackward(Activation activation, const Matrix& outputs, float* gradient,
                    float* bias_gradient) override {
    cpu_->BiasBackward(activation, Flip(outputs), Flip(gradient), Flip(bias_gradient));
  }
  void CrossEntropy(const Matrix& logits, const int32_t* labels, float* losses,
                    float* gradient) override {
    cpu_->CrossEntropy(Flip(logits), Flip(labels), Flip(losses), Flip(gradient));
  }

 private:
  // Between a real address and one that no process can have.
  template <typename T>
  static T* Flip(T* pointer) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) ^ (uintptr_t{1} << 54));
  }
  static Matrix Flip(Matrix matrix) {
    matrix.values = Flip(matrix.values);
    return matrix;
  }

  void* Allocate(size_t bytes) override { return Flip(HostDevice().Allocate(bytes)); }
  void Free(void* memory) override { HostDevice().Free(Flip(memory)); }
  void Upload(const void* host, size_t bytes, void* out) override {
    HostDevice().Copy(host, bytes, Flip(out));
  }
  void Download(const void* memory, size_t bytes, void* host_out) override {
    HostDevice().Copy(Flip(memory), bytes, host_out);
  }
  void Copy(const void* memory, size_t bytes, void* out) override {
    HostDevice().Copy(Flip(memory), bytes, Flip(out));
  }
  EncodeCounts Encode(const Codec& codec, const float* values, size_t count, float* residual,
                      void* host_out) override {
    for (size_t block = 0; block * kBlockValues < count; ++block) {
      plain::EncodeBlock(codec, block, count, Flip(values), Flip(residual), host_out);
    }
    return {};
  }
  void Decode(const Codec& codec, const void* host_in, size_t count, const DecodeOptions& options,
              float* out) override {
    for (size_t i = 0; i < count; ++i) plain::DecodeValue(codec, host_in, i, options, Flip(out));
  }
  std::string Error() override { return {}; }

  const std::unique_ptr<Compute> cpu_ = cpu::MakeCompute(1);
};

}  // namespace kvtrain

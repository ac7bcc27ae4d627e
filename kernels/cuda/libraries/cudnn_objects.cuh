// cuDNN's handle and descriptors, owned and checked.
#pragma once

#include <string>

#include "kernels/cuda/cuda_compute.cuh"
#include "kernels/cuda/libraries/cudnn_imports.cuh"

namespace kvtrain::cuda {

// Makes a call of cuDNN unless an earlier one has failed, and keeps its failure.
#define KVTRAIN_CUDNN(stream, function, ...) \
  (stream).Run([&](cudaStream_t) { CheckCudnn(stream, Cudnn().function(__VA_ARGS__), #function); })

inline void CheckCudnn(Stream& stream, cudnnStatus_t result, const char* what) {
  if (result == CUDNN_STATUS_SUCCESS) return;
  char cause[512] = "";
  Cudnn().cudnnGetLastErrorString(cause, sizeof(cause));
  stream.Fail(std::string(what) + ": " + Cudnn().cudnnGetErrorString(result) + " " + cause);
}

template <typename Handle, auto kCreate, auto kDestroy>
class CudnnObject {
 public:
  explicit CudnnObject(Stream& stream) : stream_(stream) {
    stream.Run(
        [&](cudaStream_t) { CheckCudnn(stream, (Cudnn().*kCreate)(&handle_), "starting cuDNN"); });
  }
  CudnnObject(const CudnnObject&) = delete;
  CudnnObject& operator=(const CudnnObject&) = delete;
  ~CudnnObject() {
    if (handle_ == nullptr) return;
    stream_.Release([&] { CheckCudnn(stream_, (Cudnn().*kDestroy)(handle_), "closing cuDNN"); });
  }

  operator Handle() const { return handle_; }

 private:
  Stream& stream_;
  Handle handle_ = nullptr;
};

using CudnnHandle =
    CudnnObject<cudnnHandle_t, &CudnnImports::cudnnCreate, &CudnnImports::cudnnDestroy>;
using TensorDescriptor =
    CudnnObject<cudnnTensorDescriptor_t, &CudnnImports::cudnnCreateTensorDescriptor,
                &CudnnImports::cudnnDestroyTensorDescriptor>;
using FilterDescriptor =
    CudnnObject<cudnnFilterDescriptor_t, &CudnnImports::cudnnCreateFilterDescriptor,
                &CudnnImports::cudnnDestroyFilterDescriptor>;
using ConvolutionDescriptor =
    CudnnObject<cudnnConvolutionDescriptor_t, &CudnnImports::cudnnCreateConvolutionDescriptor,
                &CudnnImports::cudnnDestroyConvolutionDescriptor>;
using PoolingDescriptor =
    CudnnObject<cudnnPoolingDescriptor_t, &CudnnImports::cudnnCreatePoolingDescriptor,
                &CudnnImports::cudnnDestroyPoolingDescriptor>;

inline int Int(size_t size) { return static_cast<int>(size); }

struct ImageDescriptor : TensorDescriptor {
  ImageDescriptor(Stream& stream, size_t batch, const Shape& shape) : CudnnObject(stream) {
    KVTRAIN_CUDNN(stream, cudnnSetTensor4dDescriptor, *this, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT,
                  Int(batch), Int(shape.channels), Int(shape.height), Int(shape.width));
  }
};

}  // namespace kvtrain::cuda

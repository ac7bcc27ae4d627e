// cuDNN's handle and descriptors, owned and checked.
#pragma once

#include <cudnn.h>

#include <string>

#include "kernels/cuda/cuda_compute.cuh"

namespace kvtrain::cuda {

// Makes a call of cuDNN unless an earlier one has failed, and keeps its failure.
#define KVTRAIN_CUDNN(stream, function, ...) \
  (stream).Run([&](cudaStream_t) { CheckCudnn(stream, function(__VA_ARGS__), #function); })

inline void CheckCudnn(Stream& stream, cudnnStatus_t result, const char* what) {
  if (result == CUDNN_STATUS_SUCCESS) return;
  char cause[512] = "";
  cudnnGetLastErrorString(cause, sizeof(cause));
  stream.Fail(std::string(what) + ": " + cudnnGetErrorString(result) + " " + cause);
}

template <typename Handle, cudnnStatus_t (*kCreate)(Handle*), cudnnStatus_t (*kDestroy)(Handle)>
class CudnnObject {
 public:
  explicit CudnnObject(Stream& stream) : stream_(stream) {
    stream.Run([&](cudaStream_t) { CheckCudnn(stream, kCreate(&handle_), "starting cuDNN"); });
  }
  CudnnObject(const CudnnObject&) = delete;
  CudnnObject& operator=(const CudnnObject&) = delete;
  ~CudnnObject() {
    if (handle_ == nullptr) return;
    stream_.Release([&] { CheckCudnn(stream_, kDestroy(handle_), "closing cuDNN"); });
  }

  operator Handle() const { return handle_; }

 private:
  Stream& stream_;
  Handle handle_ = nullptr;
};

using CudnnHandle = CudnnObject<cudnnHandle_t, cudnnCreate, cudnnDestroy>;
using TensorDescriptor =
    CudnnObject<cudnnTensorDescriptor_t, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor>;
using FilterDescriptor =
    CudnnObject<cudnnFilterDescriptor_t, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor>;
using ConvolutionDescriptor =
    CudnnObject<cudnnConvolutionDescriptor_t, cudnnCreateConvolutionDescriptor,
                cudnnDestroyConvolutionDescriptor>;
using PoolingDescriptor = CudnnObject<cudnnPoolingDescriptor_t, cudnnCreatePoolingDescriptor,
                                      cudnnDestroyPoolingDescriptor>;

inline int Int(size_t size) { return static_cast<int>(size); }

struct ImageDescriptor : TensorDescriptor {
  ImageDescriptor(Stream& stream, size_t batch, const Shape& shape) : CudnnObject(stream) {
    KVTRAIN_CUDNN(stream, cudnnSetTensor4dDescriptor, *this, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT,
                  Int(batch), Int(shape.channels), Int(shape.height), Int(shape.width));
  }
};

}  // namespace kvtrain::cuda

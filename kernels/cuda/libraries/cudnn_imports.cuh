#pragma once

#include <cudnn.h>

#include "kernels/cuda/imports.cuh"

static_assert(CUDNN_MAJOR == 9, "kvtrain needs the headers of cuDNN 9");

namespace kvtrain::cuda {

struct CudnnImports : Imports {
  CudnnImports() : Imports(NvidiaLibrary::kCudnn) {}

  KVTRAIN_IMPORT(cudnnBatchNormalizationBackward);
  KVTRAIN_IMPORT(cudnnBatchNormalizationForwardInference);
  KVTRAIN_IMPORT(cudnnBatchNormalizationForwardTraining);
  KVTRAIN_IMPORT(cudnnConvolutionBackwardData);
  KVTRAIN_IMPORT(cudnnConvolutionBackwardFilter);
  KVTRAIN_IMPORT(cudnnConvolutionForward);
  KVTRAIN_IMPORT(cudnnCreate);
  KVTRAIN_IMPORT(cudnnCreateConvolutionDescriptor);
  KVTRAIN_IMPORT(cudnnCreateFilterDescriptor);
  KVTRAIN_IMPORT(cudnnCreatePoolingDescriptor);
  KVTRAIN_IMPORT(cudnnCreateTensorDescriptor);
  KVTRAIN_IMPORT(cudnnDeriveBNTensorDescriptor);
  KVTRAIN_IMPORT(cudnnDestroy);
  KVTRAIN_IMPORT(cudnnDestroyConvolutionDescriptor);
  KVTRAIN_IMPORT(cudnnDestroyFilterDescriptor);
  KVTRAIN_IMPORT(cudnnDestroyPoolingDescriptor);
  KVTRAIN_IMPORT(cudnnDestroyTensorDescriptor);
  KVTRAIN_IMPORT(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  KVTRAIN_IMPORT(cudnnGetConvolutionBackwardDataWorkspaceSize);
  KVTRAIN_IMPORT(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  KVTRAIN_IMPORT(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  KVTRAIN_IMPORT(cudnnGetConvolutionForwardAlgorithm_v7);
  KVTRAIN_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  KVTRAIN_IMPORT(cudnnGetErrorString);
  KVTRAIN_IMPORT(cudnnGetLastErrorString);
  KVTRAIN_IMPORT(cudnnPoolingBackward);
  KVTRAIN_IMPORT(cudnnPoolingForward);
  KVTRAIN_IMPORT(cudnnSetConvolution2dDescriptor);
  KVTRAIN_IMPORT(cudnnSetConvolutionMathType);
  KVTRAIN_IMPORT(cudnnSetFilter4dDescriptor);
  KVTRAIN_IMPORT(cudnnSetPooling2dDescriptor);
  KVTRAIN_IMPORT(cudnnSetStream);
  KVTRAIN_IMPORT(cudnnSetTensor4dDescriptor);
};

inline const CudnnImports& Cudnn() {
  static const CudnnImports& imports = *new CudnnImports();
  return imports;
}

}  // namespace kvtrain::cuda

# Finds the CUDA toolkit, and the headers of cuDNN and NCCL. Of NVIDIA's libraries only the runtime
# is linked: kernels/open/nvidia_libraries.cc loads the others when they are first needed.
set(KVTRAIN_CUDA_MAJOR 0)
if(KVTRAIN_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT KVTRAIN_CUDA OR NOT CMAKE_CUDA_COMPILER)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
# Shared, so that a process has one runtime, which may be PyTorch's.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
if(CUDAToolkit_VERSION_MAJOR LESS 12)
  message(WARNING "kvtrain needs CUDA 12 or later, not ${CUDAToolkit_VERSION}, so this build cannot use a GPU.")
  return()
endif()
set(KVTRAIN_CUDA_MAJOR ${CUDAToolkit_VERSION_MAJOR})

function(kvtrain_is_cudnn_9 result folder)
  if(EXISTS ${folder}/cudnn_version.h)
    file(STRINGS ${folder}/cudnn_version.h major REGEX "^#define CUDNN_MAJOR 9$")
  endif()
  if(NOT major)
    message(STATUS "The cudnn.h in ${folder} is not that of cuDNN 9")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(cudnn_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} VALIDATOR kvtrain_is_cudnn_9)
find_path(nccl_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})

# Where the libraries are on this host, which the system's loader may not know.
set(KVTRAIN_TOOLKIT_FOLDERS ${CUDAToolkit_LIBRARY_DIR})
foreach(headers IN ITEMS ${cudnn_INCLUDE_DIR} ${nccl_INCLUDE_DIR})
  if(headers)
    cmake_path(SET folder NORMALIZE ${headers}/../lib)
    list(APPEND KVTRAIN_TOOLKIT_FOLDERS ${folder})
  endif()
endforeach()
list(REMOVE_DUPLICATES KVTRAIN_TOOLKIT_FOLDERS)

# Where NVIDIA's wheels put them, within the Python package `nvidia`.
if(KVTRAIN_CUDA_MAJOR EQUAL 12)
  set(KVTRAIN_WHEEL_FOLDERS cuda_runtime/lib cublas/lib cudnn/lib nccl/lib)
else()
  set(KVTRAIN_WHEEL_FOLDERS cu${KVTRAIN_CUDA_MAJOR}/lib cudnn/lib nccl/lib)
endif()

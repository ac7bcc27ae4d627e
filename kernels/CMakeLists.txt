# What the KVStore needs: codecs, sums and optimizers.
kvtrain_library(kernels
  SOURCES cpu/checksum.cc cpu/codecs.cc cpu/host_device.cc cpu/normal.cc cpu/update.cc optimizer.cc
          ternary_row.cc
  PRIVATE hwy::hwy)

# What loads the GPU library.
kvtrain_library(gpu
  SOURCES open/nvidia_libraries.cc open/open_gpu.cc
  PUBLIC kvtrain::kernels absl::statusor
  PRIVATE absl::strings ${CMAKE_DL_LIBS})
list(JOIN KVTRAIN_TOOLKIT_FOLDERS : toolkit_folders)
list(JOIN KVTRAIN_WHEEL_FOLDERS : wheel_folders)
target_compile_definitions(kvtrain_gpu PRIVATE
  KVTRAIN_CUDA_MAJOR=${KVTRAIN_CUDA_MAJOR}
  KVTRAIN_TOOLKIT_FOLDERS="${toolkit_folders}"
  KVTRAIN_WHEEL_FOLDERS="${wheel_folders}")

# kvtrain's own kernels and the sparse algebra. The Python module links these, and must not load a
# second BLAS or OpenMP beside PyTorch's.
kvtrain_library(ops
  SOURCES cpu/host_runner.cc cpu/pooling.cc cpu/run_kernel.cc ops/sparse_algebra.cc
  PUBLIC kvtrain::kernels absl::status
  PRIVATE absl::strings hwy::hwy hwy::hwy_contrib)

# What only the built-in models need: matrix products, convolution, pooling and batch norm.
kvtrain_library(compute
  SOURCES
    cpu/cpu_compute.cc
    cpu/onednn/moments.cc
    cpu/onednn/primitives.cc
    open/open_compute.cc
  PUBLIC kvtrain::gpu kvtrain::ops
  PRIVATE absl::strings hwy::hwy ${ONEDNN_LIBRARY} gomp PkgConfig::openblas)
target_include_directories(kvtrain_compute SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
# Nothing here traps on a floating-point exception, and a select must be free to compute both sides.
set_source_files_properties(cpu/run_kernel.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

foreach(library kvtrain_kernels kvtrain_ops kvtrain_compute)
  # Highway includes each kernel's file once for every instruction set.
  set_target_properties(${library} PROPERTIES UNITY_BUILD OFF)
  if(KVTRAIN_FUZZERS)
    # The kernels' branches tell a fuzzer nothing, and tracing them is slow.
    target_compile_options(${library} PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
endforeach()

if(KVTRAIN_CUDA_MAJOR)
  add_subdirectory(cuda)
  add_dependencies(kvtrain_gpu kvtrain_cuda)
endif()

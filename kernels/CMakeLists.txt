# What the KVStore needs: codecs, sums and optimizers.
kvtrain_library(kernels
  SOURCES cpu/codecs.cc cpu/host_device.cc cpu/update.cc optimizer.cc ternary_row.cc
  PRIVATE hwy::hwy)
# Highway includes each kernel's file once for every instruction set.
set_target_properties(kvtrain_kernels PROPERTIES UNITY_BUILD OFF)
if(KVTRAIN_FUZZERS)
  # The kernels' branches tell a fuzzer nothing, and tracing them is slow.
  target_compile_options(kvtrain_kernels PRIVATE -fno-sanitize=fuzzer-no-link)
endif()

# What only workers need: the arithmetic of layers.
kvtrain_library(compute
  SOURCES cpu/cpu_compute.cc cpu/sparse.cc open_compute.cc
  PUBLIC kvtrain::kernels absl::statusor
  PRIVATE PkgConfig::openblas absl::strings ${CMAKE_DL_LIBS})

if(KVTRAIN_CUDA AND CMAKE_CUDA_COMPILER)
  add_library(kvtrain_cuda MODULE cuda/cuda_compute.cu cuda/cuda_device.cu)
  set_target_properties(kvtrain_cuda PROPERTIES CUDA_STANDARD 17 INSTALL_RPATH_USE_LINK_PATH ON)
  target_include_directories(kvtrain_cuda PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(kvtrain_cuda PRIVATE --fmad=false)
  target_link_libraries(kvtrain_cuda PRIVATE CUDA::cublas)
  add_dependencies(kvtrain_compute kvtrain_cuda)
endif()

cmake_minimum_required(VERSION 3.25)
project(kvtrain VERSION 0.1.0 LANGUAGES CXX)

option(KVTRAIN_CUDA "Build the GPU library where nvcc is found" ON)
option(KVTRAIN_TESTS "Build the tests and micro-benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(KVTRAIN_FUZZERS "Build the libFuzzer targets (needs Clang)" OFF)

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Arrow.cmake)
include(cmake/Cuda.cmake)

# Lowest layer first: a folder may use only those above it in this list.
add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(kvstore)
add_subdirectory(scheduler)
add_subdirectory(server)
add_subdirectory(worker)
add_subdirectory(tools)

if(SKBUILD)
  add_subdirectory(python)
endif()

include(cmake/Install.cmake)

if(KVTRAIN_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
  add_subdirectory(tests)
endif()

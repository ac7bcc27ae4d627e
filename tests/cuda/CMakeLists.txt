# The GPU library's own objects, linked with a stand-in for the CUDA runtime. It has that library's
# name, so a process that has loaded it first opens its GPUs through it. A function that the
# stand-in lacks goes to the real runtime, where it fails.
add_library(cuda_stand_in SHARED
  $<TARGET_OBJECTS:kvtrain_cuda> gpus.cc kernel_calls.cc runtime_calls.cc)
set_target_properties(cuda_stand_in PROPERTIES
  OUTPUT_NAME kvtrain_cuda LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(cuda_stand_in kvtrain_cuda)
target_link_libraries(cuda_stand_in PRIVATE kvtrain::ops CUDA::cudart ${CMAKE_DL_LIBS})
target_link_options(cuda_stand_in PRIVATE
  LINKER:-Bsymbolic,--exclude-libs,ALL,--wrap=dlopen,--wrap=dlsym)

kvtrain_tests(stand_in cuda_device_test.cc stand_in_test.cc)
target_link_libraries(stand_in_tests PRIVATE cuda_stand_in CUDA::toolkit)
set_target_properties(stand_in_tests PROPERTIES BUILD_RPATH $ORIGIN)
# clang-tidy reads these files' own commands.
set_target_properties(cuda_stand_in stand_in_tests PROPERTIES UNITY_BUILD OFF)

add_library(kvtrain_cuda MODULE
  cuda_compute.cu cuda_device.cu entry_points.cu graph.cu group_ids.cu launch.cu stream.cu)
set_target_properties(kvtrain_cuda PROPERTIES CUDA_STANDARD 17 INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(kvtrain_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(kvtrain_cuda PRIVATE
  --fmad=false -Werror=cross-execution-space-call -Xcompiler=-Wall,-Wextra)
target_link_libraries(kvtrain_cuda PRIVATE CUDA::cublas ${CMAKE_DL_LIBS})
target_link_options(kvtrain_cuda PRIVATE LINKER:--no-undefined)

# cuDNN and NCCL do not come with the toolkit. Without one, what needs it is an error at run time.
function(kvtrain_use_if_found name purpose)
  find_path(${name}_INCLUDE_DIR ${name}.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(${name}_LIBRARY ${name} HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    target_sources(kvtrain_cuda PRIVATE libraries/${name}.cu)
    target_include_directories(kvtrain_cuda SYSTEM PRIVATE ${${name}_INCLUDE_DIR})
    target_link_libraries(kvtrain_cuda PRIVATE ${${name}_LIBRARY})
  else()
    message(WARNING "${name}.h or lib${name}.so was not found, so this build cannot ${purpose}.")
    target_sources(kvtrain_cuda PRIVATE libraries/no_${name}.cu)
  endif()
endfunction()

kvtrain_use_if_found(cudnn "run convolution, pooling or batch norm on a GPU")
kvtrain_use_if_found(nccl "give a worker several GPUs")

add_library(kvtrain_cuda MODULE
  batches.cu cuda_compute.cu cuda_device.cu entry_points.cu graph.cu group_ids.cu launch.cu
  libraries/cublas.cu staging.cu stream.cu)
set_target_properties(kvtrain_cuda PROPERTIES CUDA_STANDARD 17 UNITY_BUILD OFF)
target_include_directories(kvtrain_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(kvtrain_cuda PRIVATE
  --fmad=false -Werror=cross-execution-space-call -Xcompiler=-Wall,-Wextra)
target_link_libraries(kvtrain_cuda PRIVATE ${CMAKE_DL_LIBS})
target_link_options(kvtrain_cuda PRIVATE LINKER:--no-undefined)

# cuDNN and NCCL do not come with the toolkit. Without one, what needs it is an error at run time.
function(kvtrain_use_if_found name title purpose)
  if(${name}_INCLUDE_DIR)
    target_sources(kvtrain_cuda PRIVATE libraries/${name}.cu)
    target_include_directories(kvtrain_cuda SYSTEM PRIVATE ${${name}_INCLUDE_DIR})
  else()
    message(WARNING "The headers of ${title} were not found, so this build cannot ${purpose}. "
                    "Install them, or name their folder in ${name}_INCLUDE_DIR.")
    target_sources(kvtrain_cuda PRIVATE libraries/no_${name}.cu)
  endif()
endfunction()

kvtrain_use_if_found(cudnn "cuDNN 9" "run convolution, pooling or batch norm on a GPU")
kvtrain_use_if_found(nccl NCCL "give a worker several GPUs")

find_package(benchmark REQUIRED)

add_executable(kernel_benchmarks kernel_benchmarks.cc)
target_link_libraries(kernel_benchmarks PRIVATE kvtrain::kernels benchmark::benchmark_main)
set_target_properties(kernel_benchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(device_codecs device_codecs.cc)
target_link_libraries(device_codecs PRIVATE kvtrain::compute)
set_target_properties(device_codecs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(clicks clicks.cc ${PROJECT_SOURCE_DIR}/tests/support/generated_clicks.cc)
target_link_libraries(clicks PRIVATE kvtrain::worker)
set_target_properties(clicks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(save_table save_table.cc)
target_link_libraries(save_table PRIVATE kvtrain::embedded kvtrain::internals)
set_target_properties(save_table PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

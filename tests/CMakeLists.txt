find_package(GTest REQUIRED)
include(GoogleTest)

kvtrain_library(test_support
  SOURCES support/distant_compute.cc support/files.cc support/generated_clicks.cc support/job.cc
  PUBLIC kvtrain::embedded kvtrain::worker GTest::gmock
  PRIVATE PkgConfig::zstd ZLIB::ZLIB)

# kvtrain_tests(LABEL SOURCES...) builds LABEL_tests, whose tests ctest knows by that label.
function(kvtrain_tests label)
  add_executable(${label}_tests ${ARGN})
  set_target_properties(${label}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${label}_tests PRIVATE kvtrain::test_support GTest::gtest_main)
  gtest_discover_tests(${label}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${label})
endfunction()

kvtrain_tests(unit
  kernels/codecs_test.cc
  kernels/device_test.cc
  kernels/half_test.cc
  kernels/normal_test.cc
  kernels/ops/activations_test.cc
  kernels/ops/copies_test.cc
  kernels/ops/losses_test.cc
  kernels/ops/primitives_test.cc
  kernels/ops/sparse_test.cc
  kernels/ternary_row_test.cc
  kernels/topk_test.cc
  kernels/update_test.cc
  kvstore/client_core_test.cc
  kvstore/scheduler_tenure_test.cc
  kvstore/tls_session_test.cc
  kvstore/wire_test.cc
  scheduler/recovery_test.cc
  scheduler/resize_test.cc
  scheduler/scheduler_core_test.cc
  scheduler/state_file_test.cc
  server/collection_store_test.cc
  server/replication_test.cc
  server/row_index_test.cc
  server/row_store_test.cc
  server/server_core_test.cc)
target_link_libraries(unit_tests PRIVATE hwy::hwy)
set_source_files_properties(scheduler/state_file_test.cc PROPERTIES
  COMPILE_DEFINITIONS KVTRAIN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

kvtrain_tests(sim
  sim/async_test.cc
  sim/auditor.cc
  sim/blocking_worker.cc
  sim/checkpoint_audit.cc
  sim/checkpoint_test.cc
  sim/cluster.cc
  sim/collection_test.cc
  sim/elastic_test.cc
  sim/gather_test.cc
  sim/lockstep_thread.cc
  sim/lost_leader_test.cc
  sim/network.cc
  sim/process.cc
  sim/reference.cc
  sim/sync_test.cc
  sim/training_plan.cc)

kvtrain_tests(threaded
  kvstore/compression_test.cc
  kvstore/connection_test.cc
  kvstore/gather_test.cc
  kvstore/key_state_test.cc
  kvstore/late_worker_test.cc
  kvstore/rounds_test.cc
  kvstore/settings_test.cc
  kvstore/shared_memory_test.cc
  kvstore/sparse_test.cc
  kvstore/start_test.cc
  kvstore/table_limits_test.cc
  kvstore/values_test.cc
  kvstore/waiting_test.cc
  server/image_test.cc
  server/queues_test.cc)
target_compile_definitions(threaded_tests PRIVATE KVTRAIN_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

kvtrain_tests(process
  server/failover_test.cc
  support/cutting_proxy.cc
  support/subprocess.cc)
target_compile_definitions(process_tests PRIVATE
  KVTRAIN_PROGRAM="$<TARGET_FILE:kvtrain>"
  KVTRAIN_EXAMPLE="$<TARGET_FILE:least_squares>")
add_dependencies(process_tests kvtrain least_squares)

add_subdirectory(checkpoint)
add_subdirectory(tools)
add_subdirectory(worker)
if(TARGET kvtrain_cuda)
  add_subdirectory(cuda)
endif()

# This one replaces malloc, which a sanitizer does too.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize")
  kvtrain_tests(allocation worker/allocation_test.cc)
endif()

kvtrain_tests(large kvstore/large_test.cc)

add_test(NAME Tree.IncludesPointDown COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layering_test.sh
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME Package.BuildsAndRunsTheExampleOnceInstalled
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_BINARY_DIR}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

if(KVTRAIN_FUZZERS)
  add_subdirectory(fuzz)
endif()

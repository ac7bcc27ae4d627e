foreach(worker counting_worker resuming_worker)
  add_executable(${worker} ../support/${worker}.cc)
  set_target_properties(${worker} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${worker} PRIVATE kvtrain::kvstore absl::strings)
endforeach()
add_library(slow_disk MODULE ../support/slow_disk.cc)

target_sources(unit_tests PRIVATE cores_test.cc)
target_sources(threaded_tests PRIVATE ../support/cutting_proxy.cc http_server_test.cc)
target_link_libraries(threaded_tests PRIVATE kvtrain::http)
target_sources(process_tests PRIVATE
  ../support/counting_job.cc
  any_moment_test.cc
  failure_test.cc
  launch_test.cc
  metrics_test.cc
  observe_test.cc
  recovery_test.cc
  remote_test.cc
  roles_test.cc
  scale_test.cc
  security_test.cc
  stopping_test.cc
  usage_test.cc)
target_compile_definitions(process_tests PRIVATE
  KVTRAIN_COUNTING_WORKER="$<TARGET_FILE:counting_worker>"
  KVTRAIN_RESUMING_WORKER="$<TARGET_FILE:resuming_worker>"
  KVTRAIN_SLOW_DISK="$<TARGET_FILE:slow_disk>")
add_dependencies(process_tests counting_worker resuming_worker slow_disk)

add_executable(counting_worker ../support/counting_worker.cc)
set_target_properties(counting_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(counting_worker PRIVATE kvtrain::kvstore absl::strings)

target_sources(unit_tests PRIVATE cores_test.cc)
target_sources(process_tests PRIVATE
  ../support/counting_job.cc
  failure_test.cc
  launch_test.cc
  observe_test.cc
  recovery_test.cc
  roles_test.cc
  security_test.cc
  usage_test.cc)
target_compile_definitions(process_tests PRIVATE
  KVTRAIN_COUNTING_WORKER="$<TARGET_FILE:counting_worker>")
add_dependencies(process_tests counting_worker)

target_sources(unit_tests PRIVATE cores_test.cc)
target_sources(process_tests PRIVATE failure_test.cc launch_test.cc roles_test.cc usage_test.cc)

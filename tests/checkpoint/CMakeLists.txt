target_sources(unit_tests PRIVATE)
target_sources(threaded_tests PRIVATE damage_test.cc format_test.cc resume_test.cc save_test.cc)
target_sources(process_tests PRIVATE command_test.cc)

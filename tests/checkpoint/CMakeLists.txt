target_sources(unit_tests PRIVATE image_test.cc)

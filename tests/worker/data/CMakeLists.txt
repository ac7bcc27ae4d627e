target_sources(unit_tests PRIVATE
  data_test.cc
  first_pass_test.cc
  libsvm_test.cc
  number_format_test.cc
  scaling_test.cc
  spelling_test.cc
  table_reading_test.cc
  table_streaming_test.cc
  times_and_lists_test.cc)

add_subdirectory(data)

target_sources(unit_tests PRIVATE
  async_assignment_test.cc
  dcn_inputs_test.cc
  elastic_plan_test.cc
  factor_network_test.cc
  layer_file_test.cc
  layers_test.cc
  mapped_table_test.cc
  auc_accumulator_test.cc
  report_test.cc
  stream_plan_test.cc
  plan_test.cc)
target_sources(threaded_tests PRIVATE
  best_epoch_test.cc
  device_store_test.cc
  local_steps_test.cc
  predictor_test.cc
  resume_test.cc
  trainer_test.cc
  worker_loss_test.cc
  ${PROJECT_SOURCE_DIR}/worker/predict/predictor.cc)
target_sources(process_tests PRIVATE
  live_run.cc
  resume_command_test.cc
  survival_test.cc
  ../tools/train_test.cc)

# The training loop has no model in it, so the Python module links it alone.
kvtrain_library(loop
  SOURCES
    loop/async_assignment.cc
    loop/begin_run.cc
    loop/elastic_plan.cc
    loop/gather_json.cc
    loop/leader_report.cc
    loop/plan.cc
    loop/progress_tracker.cc
    loop/run_folder.cc
    loop/run_record.cc
    loop/run_settings.cc
    loop/stream_plan.cc
    loop/train_loop.cc
    metrics/auc_accumulator.cc
    metrics/epoch_history.cc
    metrics/position.cc
    metrics/ranking.cc
    metrics/running_metrics.cc
    report/event_file.cc
    report/html_report.cc
    report/progress.cc
    report/reporter.cc
    report/run_results.cc
    report/svg_chart.cc
  PUBLIC kvtrain::internals nlohmann_json::nlohmann_json
  PRIVATE absl::time)

kvtrain_library(worker
  SOURCES
    models/description.cc
    models/factor_model.cc
    models/factor_network.cc
    models/factor_plan.cc
    models/layers/cross_network.cc
    models/layers/layer.cc
    models/layers/layer_file.cc
    models/layers/layer_stack.cc
    models/layers/mlp.cc
    models/layers/plan.cc
    models/local_steps.cc
    models/model.cc
    models/network_model.cc
    models/number_bins.cc
    models/recipes.cc
    models/running_statistics.cc
    models/shared_parameters.cc
    models/target_statistics.cc
    predict/checkpoint_mapper.cc
    predict/evaluate_files.cc
    predict/job_follower.cc
    predict/mapped_model.cc
    predict/mapped_table.cc
    predict/partition_file.cc
    predict/predict_files.cc
    predict/prediction_writer.cc
    predict/row_encoder.cc
    predict/saved_versions.cc
    predict/scorer.cc
    predict/snapshot.cc
    predict/sorted_rows.cc
    predict/stable_path.cc
    train/chain_watch.cc
    train/evaluation.cc
    train/findings.cc
    train/follow_run.cc
    train/loop_config.cc
    train/saved_run.cc
    train/scorecard.cc
    train/starting_checkpoint.cc
    train/stop_signals.cc
    train/stream_trainer.cc
    train/trainer.cc
  PUBLIC kvtrain::compute kvtrain::loop absl::time
  PRIVATE kvtrain::layers_proto PkgConfig::xxhash)
add_subdirectory(data)

# Shared, so that a program that links it need find none of the libraries behind it.
add_library(kvtrain_predictor SHARED predict/predictor.cc)
add_library(kvtrain::predictor ALIAS kvtrain_predictor)
set_target_properties(kvtrain_predictor PROPERTIES EXPORT_NAME predictor EXCLUDE_FROM_ALL "${SKBUILD}")
target_compile_features(kvtrain_predictor PUBLIC cxx_std_20)
target_include_directories(kvtrain_predictor PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kvtrain>)
target_link_libraries(kvtrain_predictor PUBLIC absl::statusor PRIVATE kvtrain::worker)
target_link_options(kvtrain_predictor PRIVATE LINKER:--exclude-libs,ALL)

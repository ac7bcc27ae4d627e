# Apart, because the Python trainer reports and holds its roll calls through it too.
kvtrain_library(report
  SOURCES
    report/event_file.cc
    report/job_folder.cc
    report/progress.cc
    report/reporter.cc
    roll_call/async_dealing.cc
    roll_call/checkpoints.cc
    roll_call/epochs.cc
    roll_call/plan.cc
    roll_call/position.cc
    roll_call/roll_call.cc
  PUBLIC kvtrain::internals nlohmann_json::nlohmann_json
  PRIVATE absl::time)

kvtrain_library(worker
  SOURCES
    evaluation.cc
    layers/layer.cc
    layers/layer_file.cc
    layers/layer_stack.cc
    layers/plan.cc
    layers/tower.cc
    models/factor_model.cc
    models/factor_network.cc
    models/factor_plan.cc
    models/model.cc
    models/network_model.cc
    models/recipes.cc
    models/running_statistics.cc
    models/shared_parameters.cc
    predict/description.cc
    predict/exported_model.cc
    predict/predict_files.cc
    predict/prediction_writer.cc
    predict/scorer.cc
    ranking.cc
    reported_training.cc
    resume/checkpointer.cc
    resume/origin.cc
    resume/run_identity.cc
    resume/saved_run.cc
    stop_signals.cc
    trainer.cc
  PUBLIC kvtrain::compute kvtrain::report
  PRIVATE kvtrain::layers_proto PkgConfig::xxhash)
add_subdirectory(data)

# Shared, so that a program that links it need find none of the libraries behind it.
add_library(kvtrain_predictor SHARED predictor.cc)
add_library(kvtrain::predictor ALIAS kvtrain_predictor)
set_target_properties(kvtrain_predictor PROPERTIES EXPORT_NAME predictor EXCLUDE_FROM_ALL "${SKBUILD}")
target_compile_features(kvtrain_predictor PUBLIC cxx_std_20)
target_include_directories(kvtrain_predictor PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kvtrain>)
target_link_libraries(kvtrain_predictor PUBLIC absl::statusor PRIVATE kvtrain::worker)
target_link_options(kvtrain_predictor PRIVATE LINKER:--exclude-libs,ALL)

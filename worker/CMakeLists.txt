# Apart, because the Python trainer reports and holds its roll calls through it too.
kvtrain_library(report
  SOURCES
    report/event_file.cc
    report/job_folder.cc
    report/progress.cc
    report/reporter.cc
    roll_call/plan.cc
    roll_call/position.cc
    roll_call/roll_call.cc
  PUBLIC kvtrain::internals nlohmann_json::nlohmann_json
  PRIVATE absl::time)

kvtrain_library(worker
  SOURCES
    data/batches/batches.cc
    data/batches/dealer.cc
    data/batches/read_ahead.cc
    data/batches/share_reader.cc
    data/dataset.cc
    data/formats/cells.cc
    data/formats/files.cc
    data/formats/idx.cc
    data/formats/input_file.cc
    data/formats/libsvm.cc
    data/formats/line_reader.cc
    data/formats/splitter.cc
    data/labels.cc
    data/load.cc
    data/merged_ids.cc
    data/tabular/column_profile.cc
    data/tabular/corpus.cc
    data/tabular/layout.cc
    data/tabular/load_tables.cc
    data/tabular/row_reader.cc
    data/tabular/schema.cc
    data/tabular/table_source.cc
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
    trainer.cc
  PUBLIC kvtrain::compute kvtrain::report
  PRIVATE kvtrain::layers_proto ${CSV_LIBRARY} PkgConfig::xxhash ZLIB::ZLIB)

# Shared, so that a program that links it need find none of the libraries behind it.
add_library(kvtrain_predictor SHARED predictor.cc)
add_library(kvtrain::predictor ALIAS kvtrain_predictor)
set_target_properties(kvtrain_predictor PROPERTIES EXPORT_NAME predictor EXCLUDE_FROM_ALL "${SKBUILD}")
target_compile_features(kvtrain_predictor PUBLIC cxx_std_20)
target_include_directories(kvtrain_predictor PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kvtrain>)
target_link_libraries(kvtrain_predictor PUBLIC absl::statusor PRIVATE kvtrain::worker)
target_link_options(kvtrain_predictor PRIVATE LINKER:--exclude-libs,ALL)

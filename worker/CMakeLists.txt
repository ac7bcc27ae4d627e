# Apart, because the Python trainer reports through it too.
kvtrain_library(report
  SOURCES
    report/event_file.cc
    report/job_folder.cc
    report/output_file.cc
    report/progress.cc
    report/reporter.cc
    report/safetensors.cc
  PUBLIC kvtrain::internals nlohmann_json::nlohmann_json)

kvtrain_library(worker
  SOURCES
    data/classes.cc
    data/dataset.cc
    data/dealer.cc
    data/idx.cc
    data/input_file.cc
    data/libsvm.cc
    data/load.cc
    evaluation.cc
    layers/layer.cc
    layers/layer_file.cc
    layers/layer_stack.cc
    layers/plan.cc
    models/model.cc
    models/network_model.cc
    models/recipes.cc
    models/sparse_linear.cc
    reported_training.cc
    trainer.cc
  PUBLIC kvtrain::compute kvtrain::report
  PRIVATE kvtrain::layers_proto PkgConfig::xxhash ZLIB::ZLIB)

kvtrain_library(embedded
  SOURCES launch/cores.cc launch/embedded_cluster.cc
  PUBLIC kvtrain::scheduler kvtrain::server)

add_executable(kvtrain
  cli/arguments.cc
  cli/console.cc
  cli/data_flags.cc
  cli/job_flags.cc
  cli/server_flags.cc
  commands/bench.cc
  commands/bench_codec.cc
  commands/bench_store.cc
  commands/checkpoint.cc
  commands/launch.cc
  commands/predict.cc
  commands/roles.cc
  commands/status.cc
  commands/train.cc
  launch/ask_scheduler.cc
  launch/local_launcher.cc
  launch/process_group.cc
  launch/run_as_worker.cc
  main.cc)
target_compile_definitions(kvtrain PRIVATE KVTRAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kvtrain PRIVATE kvtrain::embedded kvtrain::worker absl::time gflags)

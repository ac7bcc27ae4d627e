kvtrain_library(embedded
  SOURCES launch/cores.cc launch/embedded_cluster.cc
  PUBLIC kvtrain::scheduler kvtrain::server)

add_executable(kvtrain
  cli/arguments.cc
  cli/console.cc
  cli/data_flags.cc
  cli/job_flags.cc
  cli/launch_flags.cc
  cli/output_queue.cc
  cli/server_flags.cc
  commands/bench.cc
  commands/bench_codec.cc
  commands/bench_store.cc
  commands/checkpoint.cc
  commands/diagnose.cc
  commands/launch.cc
  commands/predict.cc
  commands/roles.cc
  commands/status.cc
  commands/train.cc
  launch/folder_claim.cc
  launch/launcher.cc
  launch/remote/agent.cc
  launch/remote/cluster.cc
  launch/remote/copy_folder.cc
  launch/run_as_worker.cc
  launch/supervise/job_process.cc
  launch/supervise/process_group.cc
  launch/supervise/process_tree.cc
  launch/supervise/run_command.cc
  launch/supervise/supervisor.cc
  launch/supervise/task.cc
  main.cc
  observe/examine_host.cc
  observe/examine_job.cc
  observe/find_job.cc
  observe/metrics.cc
  observe/page_server.cc
  observe/scheduler_line.cc
  observe/status_text.cc
  roles/listen_flags.cc
  roles/sigterm_grace.cc)
target_compile_definitions(kvtrain PRIVATE KVTRAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kvtrain PRIVATE kvtrain::embedded kvtrain::worker absl::time gflags
                                      PkgConfig::prometheus PkgConfig::sodium)

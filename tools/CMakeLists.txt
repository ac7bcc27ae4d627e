kvtrain_library(embedded
  SOURCES launch/embedded_cluster.cc process/cores.cc
  PUBLIC kvtrain::scheduler kvtrain::server)

add_executable(kvtrain
  cli/arguments.cc
  cli/console.cc
  cli/job_flags.cc
  cli/output_queue.cc
  cli/server_flags.cc
  commands/bench.cc
  commands/bench_codec.cc
  commands/bench_store.cc
  commands/checkpoint.cc
  commands/data_flags.cc
  commands/diagnose.cc
  commands/export_flags.cc
  commands/launch.cc
  commands/listen_flags.cc
  commands/predict.cc
  commands/roles.cc
  commands/sigterm_grace.cc
  commands/status.cc
  commands/train.cc
  http/http_server.cc
  launch/job_folder_lock.cc
  launch/job_logs.cc
  launch/job_process.cc
  launch/launch_flags.cc
  launch/launcher.cc
  launch/process_slots.cc
  launch/remote/agent.cc
  launch/remote/agent_protocol.cc
  launch/remote/cluster.cc
  launch/remote/copy_folder.cc
  launch/role_spec.cc
  launch/run_as_worker.cc
  launch/run_job.cc
  launch/scheduler_client.cc
  launch/supervisor.cc
  main.cc
  observe/check_gpu.cc
  observe/check_host.cc
  observe/check_job.cc
  observe/find_job.cc
  observe/metrics.cc
  observe/status_text.cc
  process/process_group.cc
  process/process_tree.cc
  process/run_command.cc)
target_compile_definitions(kvtrain PRIVATE KVTRAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kvtrain PRIVATE kvtrain::embedded kvtrain::worker absl::time gflags
                                      PkgConfig::httplib PkgConfig::prometheus PkgConfig::sodium)
if(TARGET kvtrain_s3)
  add_dependencies(kvtrain kvtrain_s3)
endif()

kvtrain_library(embedded
  SOURCES launch/embedded_cluster.cc process/cores.cc
  PUBLIC kvtrain::scheduler kvtrain::server)

kvtrain_library(http
  SOURCES
    http/http_handler.cc
    http/http_server.cc
    http/json_text.cc
    http/metrics_port.cc
    http/request_queue.cc
  PUBLIC kvtrain::internals
  PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(kvtrain_http SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})

# What `kvtrain serve` answers. The tests and a fuzzer link it too.
kvtrain_library(serve
  SOURCES
    serve/access.cc
    serve/inference_api.cc
    serve/input_tensor.cc
    serve/json_request.cc
    serve/model_service.cc
    serve/predict_api.cc
    serve/predictions.cc
    serve/route.cc
    serve/serve_metrics.cc
    serve/tables_api.cc
  PUBLIC kvtrain::http kvtrain::worker
  PRIVATE PkgConfig::prometheus PkgConfig::sodium simdjson::simdjson)
target_compile_definitions(kvtrain_serve PRIVATE KVTRAIN_VERSION="${PROJECT_VERSION}")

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
  commands/evaluate.cc
  commands/export_flags.cc
  commands/follow_flags.cc
  commands/launch.cc
  commands/listen_flags.cc
  commands/predict.cc
  commands/roles.cc
  commands/scale.cc
  commands/serve.cc
  commands/sigterm_grace.cc
  commands/status.cc
  commands/train.cc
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
  launch/scaler.cc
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
  process/run_command.cc
  serve/model_updater.cc)
target_compile_definitions(kvtrain PRIVATE KVTRAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kvtrain PRIVATE kvtrain::embedded kvtrain::serve absl::synchronization absl::time
                                      gflags PkgConfig::prometheus PkgConfig::sodium)
if(TARGET kvtrain_s3)
  add_dependencies(kvtrain kvtrain_columnar kvtrain_s3)
endif()

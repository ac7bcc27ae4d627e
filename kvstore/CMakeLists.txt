kvtrain_library(kvstore
  SOURCES
    base/arena.cc
    base/exit_status.cc
    base/id_merger.cc
    blob/aws_settings.cc
    blob/blob.cc
    blob/bucket.cc
    blob/folder_lock.cc
    blob/lease.cc
    blob/log_file.cc
    blob/mapped_file.cc
    blob/output_file.cc
    blob/revalidate.cc
    blob/unnamed_copy.cc
    checkpoint/chain.cc
    checkpoint/checkpoint_group.cc
    checkpoint/commit.cc
    checkpoint/copy.cc
    checkpoint/export.cc
    checkpoint/folder.cc
    checkpoint/kvstore_calls.cc
    checkpoint/load.cc
    checkpoint/model_writer.cc
    checkpoint/reader.cc
    checkpoint/restored_marker.cc
    checkpoint/save.cc
    checkpoint/worker_file.cc
    client/all_gather.cc
    client/catalog.cc
    client/catalog_collections.cc
    client/catalog_push_pull.cc
    client/client_core.cc
    client/client_driver.cc
    client/collection.cc
    client/collection_client.cc
    client/control_request.cc
    client/dense_operation.cc
    client/encode_queue.cc
    client/gather_operation.cc
    client/key_state.cc
    client/kvstore.cc
    client/link.cc
    client/operation.cc
    client/routed_lookup.cc
    client/row_operation.cc
    client/row_routes.cc
    client/state_operations.cc
    client/table_order.cc
    client/table_rows.cc
    client/table_scan.cc
    client/tensor_access.cc
    client/threshold_watch.cc
    format/block_cache.cc
    format/manifest.cc
    format/merged_rows.cc
    format/model_checksums.cc
    format/part_file.cc
    format/row_export.cc
    format/safetensors.cc
    format/saved_shard.cc
    format/tensor_file.cc
    format/tensor_index.cc
    job/complete_options.cc
    job/compression_names.cc
    job/environment.cc
    job/folder_locks.cc
    job/job_folder.cc
    job/private_secret.cc
    job/scheduler_tenure.cc
    membership/member.cc
    membership/member_core.cc
    membership/server_dialers.cc
    transport/address.cc
    transport/connection_reaper.cc
    transport/dialer.cc
    transport/handshake_check.cc
    transport/listener.cc
    transport/network.cc
    transport/packing.cc
    transport/poll.cc
    transport/router.cc
    transport/security.cc
    transport/shm/connection.cc
    transport/shm/envelope.cc
    transport/shm/packet_socket.cc
    transport/shm/shm_listener.cc
    transport/silence_watch.cc
    transport/socket_monitor.cc
    transport/tcp_activity.cc
    transport/tls_client.cc
    transport/tls_server.cc
    transport/tls_session.cc
    transport/zmq_io.cc
    wire/key_layout.cc
    wire/message.cc
    wire/request_specs.cc
  PUBLIC kvtrain::kernels absl::status absl::statusor
  PRIVATE kvtrain::proto absl::btree absl::cleanup absl::flat_hash_map absl::node_hash_map
          absl::str_format absl::strings absl::time $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
          PkgConfig::glog PkgConfig::openssl PkgConfig::sodium PkgConfig::xxhash PkgConfig::zmq
          Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(kvtrain_kvstore SYSTEM PUBLIC $<BUILD_INTERFACE:${CPPZMQ_INCLUDE_DIR}>)

if(KVTRAIN_ARROW_DIR)
  kvtrain_arrow_module(s3 SOURCES blob/arrow_bucket.cc ARROW arrow_s3 arrow)
endif()

# For the roles, which also use the headers in the subfolders.
add_library(kvtrain_internals INTERFACE)
add_library(kvtrain::internals ALIAS kvtrain_internals)
target_link_libraries(kvtrain_internals INTERFACE
  kvtrain::kvstore kvtrain::proto absl::btree absl::cleanup absl::flat_hash_map
  absl::node_hash_map absl::str_format absl::strings nlohmann_json::nlohmann_json
  PkgConfig::xxhash PkgConfig::zmq Threads::Threads)

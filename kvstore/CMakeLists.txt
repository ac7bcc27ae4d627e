kvtrain_library(kvstore
  SOURCES
    base/arena.cc
    base/exit_status.cc
    base/id_merger.cc
    client/catalog.cc
    client/client_core.cc
    client/client_driver.cc
    client/dense_operation.cc
    client/errand.cc
    client/link.cc
    client/operation.cc
    client/row_operation.cc
    client/state_operations.cc
    client/tensor_access.cc
    client/threshold_watch.cc
    complete_options.cc
    environment.cc
    key_state.cc
    kvstore.cc
    membership/member.cc
    membership/member_core.cc
    membership/server_dialers.cc
    options.cc
    private_secret.cc
    wire/key_layout.cc
    wire/message.cc
    wire/request_specs.cc
  PUBLIC kvtrain::kernels absl::status absl::statusor
  PRIVATE kvtrain::proto absl::btree absl::flat_hash_map absl::node_hash_map absl::str_format
          absl::strings PkgConfig::glog PkgConfig::xxhash PkgConfig::zmq Threads::Threads)
target_include_directories(kvtrain_kvstore SYSTEM PUBLIC $<BUILD_INTERFACE:${CPPZMQ_INCLUDE_DIR}>)
add_subdirectory(checkpoint)
add_subdirectory(files)
add_subdirectory(net)

# For the roles, which also use the headers in the subfolders.
add_library(kvtrain_internals INTERFACE)
add_library(kvtrain::internals ALIAS kvtrain_internals)
target_link_libraries(kvtrain_internals INTERFACE
  kvtrain::kvstore kvtrain::proto absl::btree absl::cleanup absl::flat_hash_map
  absl::node_hash_map absl::str_format absl::strings nlohmann_json::nlohmann_json
  PkgConfig::xxhash PkgConfig::zmq Threads::Threads)

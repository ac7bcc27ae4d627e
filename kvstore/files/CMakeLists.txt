target_sources(kvtrain_kvstore PRIVATE
  folder_lock.cc model_checksums.cc output_file.cc safetensors.cc tensor_file.cc tensor_stream.cc)
target_link_libraries(kvtrain_kvstore PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

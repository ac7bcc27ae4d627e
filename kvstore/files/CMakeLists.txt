target_sources(kvtrain_kvstore PRIVATE output_file.cc safetensors.cc tensor_file.cc tensor_stream.cc)
target_link_libraries(kvtrain_kvstore PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

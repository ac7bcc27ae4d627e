set(generated_root ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_root})

foreach(name control data event header)
  set(outputs ${generated_root}/proto/${name}.pb.cc ${generated_root}/proto/${name}.pb.h)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated_root}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto)
  list(APPEND generated ${outputs})
endforeach()

kvtrain_library(proto SOURCES ${generated} PUBLIC protobuf::libprotobuf-lite)
target_include_directories(kvtrain_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated_root}>)
set_target_properties(kvtrain_proto PROPERTIES UNITY_BUILD OFF)

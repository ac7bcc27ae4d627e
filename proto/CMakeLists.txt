set(generated_root ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_root})

# kvtrain_messages(LIBRARY RUNTIME NAMES...) compiles each NAME.proto into kvtrain::LIBRARY.
function(kvtrain_messages library runtime)
  foreach(name ${ARGN})
    set(outputs ${generated_root}/proto/${name}.pb.cc ${generated_root}/proto/${name}.pb.h)
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated_root}
              ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
      DEPENDS ${name}.proto)
    list(APPEND sources ${outputs})
  endforeach()

  kvtrain_library(${library} SOURCES ${sources} PUBLIC ${runtime})
  target_include_directories(kvtrain_${library} SYSTEM PUBLIC $<BUILD_INTERFACE:${generated_root}>)
  set_target_properties(kvtrain_${library} PROPERTIES UNITY_BUILD OFF)
endfunction()

kvtrain_messages(proto protobuf::libprotobuf-lite
  agent control data event header partition_state replication scheduler_state)

# Text format needs the full runtime, which the store does without. That contains the lite one, and
# a program must not load both, so it is linked first and leaves the other unneeded.
kvtrain_messages(layers_proto protobuf::libprotobuf layers)
target_link_options(kvtrain_layers_proto INTERFACE
  "LINKER:--no-as-needed,$<TARGET_FILE:protobuf::libprotobuf>,--as-needed")

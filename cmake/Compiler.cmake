set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12 CACHE STRING "The sources in a unity batch")

# The build tree is laid out as an installation is, so one run path finds the GPU library in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CMAKE_BUILD_RPATH "$ORIGIN/${bin_to_lib}")
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# A fused multiply-add rounds once, so contraction would make results depend on the processor.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;-fno-semantic-interposition>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  # GCC 12 mistakes the members that a designated initializer leaves out.
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>")

if(KVTRAIN_FUZZERS)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

# kvtrain_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes kvtrain::NAME.
function(kvtrain_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(kvtrain_${name} STATIC ${arg_SOURCES})
  add_library(kvtrain::${name} ALIAS kvtrain_${name})
  set_target_properties(kvtrain_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(kvtrain_${name} PUBLIC cxx_std_20)
  target_include_directories(kvtrain_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kvtrain>)
  target_link_libraries(kvtrain_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Finds Apache Arrow, whose S3 client and Parquet reader kvtrain uses, in the pyarrow package. Sets
# KVTRAIN_ARROW_DIR. The version is also in pyproject.toml.
set(KVTRAIN_ARROW_ABI 2600)
if(SKBUILD)
  set(arrow_python ${Python_EXECUTABLE})
else()
  find_program(arrow_python python3 HINTS ${PROJECT_SOURCE_DIR}/build/venv/bin NO_CACHE)
endif()
execute_process(
  COMMAND ${arrow_python} -c
          "import importlib.util as u; print(u.find_spec('pyarrow').submodule_search_locations[0])"
  OUTPUT_VARIABLE pyarrow OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)

if(EXISTS ${pyarrow}/libarrow_s3.so.${KVTRAIN_ARROW_ABI})
  set(KVTRAIN_ARROW_DIR ${pyarrow})
else()
  message(WARNING "pyarrow 26.0 was not found, so this build cannot use s3:// paths or Parquet.")
endif()

# kvtrain_arrow_module(NAME SOURCES ... ARROW ...) makes libkvtrain_NAME.so, which kvtrain loads when
# it is first needed. ARROW names those of Arrow's libraries that it links.
function(kvtrain_arrow_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ARROW")
  set(target kvtrain_${name})
  add_library(${target} MODULE ${arg_SOURCES})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${KVTRAIN_ARROW_DIR}/include)
  list(TRANSFORM arg_ARROW REPLACE ".+" "${KVTRAIN_ARROW_DIR}/lib\\0.so.${KVTRAIN_ARROW_ABI}")
  target_link_libraries(${target} PRIVATE
    ${arg_ARROW} absl::status absl::statusor absl::strings absl::time Threads::Threads)

  # A copy of the working folder, as --sync-dst-dir makes, has its own Arrow.
  file(RELATIVE_PATH lib_to_arrow ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${KVTRAIN_ARROW_DIR})
  set_target_properties(${target} PROPERTIES BUILD_RPATH "$ORIGIN/${lib_to_arrow}")
  # A wheel finds Arrow in the same site-packages, and any other installation where the build did.
  if(SKBUILD)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/../../pyarrow")
  else()
    set_target_properties(${target} PROPERTIES INSTALL_RPATH ${KVTRAIN_ARROW_DIR})
  endif()
  install(TARGETS ${target} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

# Finds Apache Arrow, whose S3 client kvtrain uses, in the pyarrow package. Sets KVTRAIN_ARROW_DIR.
# The version is also in pyproject.toml.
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
  message(WARNING "pyarrow 26.0 was not found, so this build cannot use s3:// paths.")
endif()

# Builds within kvtrain, or by itself against an installed one.
cmake_minimum_required(VERSION 3.25)
project(kvtrain_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(kvtrain REQUIRED)
endif()

add_executable(least_squares least_squares.cc)
target_link_libraries(least_squares PRIVATE kvtrain::kvstore)
set_target_properties(least_squares PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The library that bucket.cc loads for the first remote path.
add_library(kvtrain_s3 MODULE arrow_bucket.cc)
target_include_directories(kvtrain_s3 PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(kvtrain_s3 SYSTEM PRIVATE ${KVTRAIN_ARROW_DIR}/include)
target_link_libraries(kvtrain_s3 PRIVATE
  ${KVTRAIN_ARROW_DIR}/libarrow_s3.so.${KVTRAIN_ARROW_ABI}
  ${KVTRAIN_ARROW_DIR}/libarrow.so.${KVTRAIN_ARROW_ABI}
  absl::status absl::statusor absl::strings Threads::Threads)

# A copy of the working folder, as --sync-dst-dir makes, has its own Arrow.
file(RELATIVE_PATH lib_to_arrow ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${KVTRAIN_ARROW_DIR})
set_target_properties(kvtrain_s3 PROPERTIES BUILD_RPATH "$ORIGIN/${lib_to_arrow}")
# A wheel finds Arrow in the same site-packages, and any other installation where the build did.
if(SKBUILD)
  set_target_properties(kvtrain_s3 PROPERTIES INSTALL_RPATH "$ORIGIN/../../pyarrow")
else()
  set_target_properties(kvtrain_s3 PROPERTIES INSTALL_RPATH ${KVTRAIN_ARROW_DIR})
endif()
install(TARGETS kvtrain_s3 LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

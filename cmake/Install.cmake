include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvtrain)

install(TARGETS kvtrain)
if(TARGET kvtrain_cuda)
  install(TARGETS kvtrain_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

# Adds NVIDIA's wheels to a target's run path. `site_packages` is the way there from its folder.
function(kvtrain_search_nvidia_wheels target site_packages)
  list(TRANSFORM KVTRAIN_WHEEL_FOLDERS PREPEND "$ORIGIN/${site_packages}/nvidia/")
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${KVTRAIN_WHEEL_FOLDERS})
endfunction()

if(SKBUILD AND TARGET kvtrain_cuda)
  kvtrain_search_nvidia_wheels(_core ..)
  kvtrain_search_nvidia_wheels(kvtrain ../..)
  kvtrain_search_nvidia_wheels(kvtrain_cuda ../..)
endif()

# A wheel has no use for the C++ library.
if(SKBUILD)
  return()
endif()

install(TARGETS kvtrain_kvstore kvtrain_kernels kvtrain_proto kvtrain_predictor
        EXPORT kvtrainTargets)
install(EXPORT kvtrainTargets NAMESPACE kvtrain:: DESTINATION ${package_dir})

# Only these headers are public.
install(FILES kvstore/collection.h kvstore/kvstore.h kvstore/options.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kvtrain/kvstore)
install(FILES kernels/half.h kernels/optimizer.h kernels/portable.h kernels/tensor.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kvtrain/kernels)
install(FILES worker/predictor.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kvtrain/worker)

configure_package_config_file(cmake/kvtrainConfig.cmake.in kvtrainConfig.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(kvtrainConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/kvtrainConfig.cmake
              ${PROJECT_BINARY_DIR}/kvtrainConfigVersion.cmake
        DESTINATION ${package_dir})

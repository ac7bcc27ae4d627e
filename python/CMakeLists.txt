# Configured by scikit-build-core, which installs into the package's folder.
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  native/array.cc
  native/bind_collection.cc
  native/bind_calls.cc
  native/bind_key_state.cc
  native/bind_loop.cc
  native/bind_ops.cc
  native/bind_rendezvous.cc
  native/bind_settings.cc
  native/bind_store.cc
  native/bind_table.cc
  native/bind_tensor_file.cc
  native/caller_streams.cc
  native/interpreter.cc
  native/module.cc
  native/python_trainable.cc
  native/store.cc)
target_compile_definitions(_core PRIVATE KVTRAIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE kvtrain::embedded kvtrain::gpu kvtrain::ops kvtrain::loop
                                    PkgConfig::sodium)

nanobind_add_module(_predict STABLE_ABI NB_SUPPRESS_WARNINGS
  native/interpreter.cc
  native/predict/module.cc
  ${PROJECT_SOURCE_DIR}/worker/predict/predictor.cc)
target_link_libraries(_predict PRIVATE kvtrain::worker)

foreach(module _core _predict)
  # Other extensions bring their own Protocol Buffers and Abseil, whose names must not meet ours.
  target_link_options(${module} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${module} PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS ${module} LIBRARY DESTINATION .)
endforeach()

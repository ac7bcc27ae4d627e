#include "kvstore/base/exit_status.h"
#include "python/native/bindings.h"

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's macro.
  // A daemon thread or a forked child may hold a store when the interpreter ends.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = KVTRAIN_VERSION;
  module.def("fail_exit_status", kvtrain::FailExitStatus);
  kvtrain::python::BindSettings(module);
  kvtrain::python::BindStore(module);
  kvtrain::python::BindTables(module);
  kvtrain::python::BindTensorFile(module);
  kvtrain::python::BindCollections(module);
  kvtrain::python::BindCalls(module);
  kvtrain::python::BindOps(module);
  kvtrain::python::BindLoop(module);
  kvtrain::python::BindRendezvous(module);
}

// The parts of kvtrain._core, which python/kvtrain/_core.pyi declares for type checkers.
#pragma once

#include "python/native/interpreter.h"

namespace kvtrain::python {

void BindSettings(nb::module_& module);
void BindStore(nb::module_& module);
void BindTables(nb::module_& module);
void BindTensorFile(nb::module_& module);
void BindCollections(nb::module_& module);
void BindCalls(nb::module_& module);
void BindOps(nb::module_& module);
void BindLoop(nb::module_& module);
void BindRendezvous(nb::module_& module);

}  // namespace kvtrain::python

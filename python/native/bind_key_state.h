#pragma once

#include "python/native/store.h"

namespace kvtrain::python {

// Adds the calls that read and set a key's state outside its rounds.
void BindKeyState(nb::module_& module, nb::class_<Store>& store);

}  // namespace kvtrain::python

// Finds NVIDIA's libraries. docs/gpu.md has the order of the search.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda/entry_points.h"

namespace kvtrain {

// As in "cuDNN".
const char* NameOf(NvidiaLibrary library);

// Returns a handle for dlsym, which is never closed. An error says what needs the library, and how
// to get it. Thread-safe.
absl::StatusOr<void*> LoadNvidiaLibrary(NvidiaLibrary library);

// The file from which a handle was loaded.
std::string LoadedFileOf(void* handle);

}  // namespace kvtrain

#pragma once

#include <dlfcn.h>

#include <string>

#include "kernels/cuda/entry_points.h"

namespace kvtrain::cuda {

// The functions of a library that is loaded at its first use. A subclass lists them with
// KVTRAIN_IMPORT, and none may be called unless error() is empty.
class Imports {
 public:
  // KvtrainGpuEntryPoints sets it.
  static inline NvidiaLoader loader = nullptr;

  const std::string& error() const { return error_; }

 protected:
  explicit Imports(NvidiaLibrary library) : handle_(loader(library, error_)) {}

  template <typename Function>
  Function* Find(const char* name) {
    if (!error_.empty()) return nullptr;
    void* function = dlsym(handle_, name);
    if (function == nullptr) error_ = std::string(dlerror()) + "; install a later version";
    return reinterpret_cast<Function*>(function);
  }

 private:
  std::string error_;
  void* const handle_;
};

// The name is expanded first, since cuBLAS's are macros for versioned symbols.
#define KVTRAIN_IMPORT(name) KVTRAIN_IMPORT_SYMBOL(name)
#define KVTRAIN_IMPORT_SYMBOL(name) decltype(&::name) const name = Find<decltype(::name)>(#name)

// Each imports its library, once, and returns the error. libraries/ has them, for builds with and
// without cuDNN and NCCL.
std::string ImportCublas();
std::string ImportCudnn();
std::string ImportNccl();

}  // namespace kvtrain::cuda

// Calling kvtrain from Python: the GIL, signals and errors.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace kvtrain::python {

namespace nb = nanobind;

// Runs `work`, which must not touch Python objects, while other Python threads go on.
void WithoutGil(absl::FunctionRef<void()> work);

// Takes the GIL back for `work`, on a thread that is inside WithoutGil. `work` must not throw.
void WithGil(absl::FunctionRef<void()> work);

// Runs `call` without the GIL. Raises its error, or what a signal handler raised while it waited.
void Call(absl::FunctionRef<absl::Status()> call);

template <typename Function>
auto CallForValue(Function call) {
  decltype(call()) result;
  Call([&] {
    result = call();
    return result.status();
  });
  return *std::move(result);
}

[[noreturn]] void Raise(const absl::Status& status);

// For Options: lets Python's signal handlers run during a wait.
absl::Status RunSignalHandlers();
void LogWarning(const std::string& warning);

}  // namespace kvtrain::python

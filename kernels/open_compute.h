#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/compute.h"

namespace kvtrain {

// Opens "cpu", "cuda" or "cuda:N". A GPU that cannot be used is an error, never the CPU instead.
// `threads` sets OpenBLAS's thread count, which belongs to the whole process.
absl::StatusOr<std::unique_ptr<Compute>> OpenCompute(const std::string& name, int threads);

}  // namespace kvtrain

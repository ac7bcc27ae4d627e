#pragma once

#include <filesystem>
#include <optional>

namespace kvtrain {

// The CPU time that this process's control groups allow it, in cores, if they limit it. `root` is
// where /proc and /sys are.
std::optional<double> CpuLimit(const std::filesystem::path& root = "/");

// The cores on which this process may run, or fewer if its CPU time is limited.
int UsableCores(std::optional<double> cpu_limit = CpuLimit());

// An equal share of the cores, less one that is left for moving and
// summing gradients; at least one. Results depend on it, so the number of servers plays no part.
int CoresPerWorker(int workers, int cores = UsableCores());

}  // namespace kvtrain

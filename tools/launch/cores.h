#pragma once

#include <filesystem>
#include <optional>

namespace kvtrain {

// The cores on which this process may run.
int AllowedCores();

// The CPU time that this process's control groups allow it, in cores, if they limit it. `root` is
// where /proc and /sys are.
std::optional<double> CpuLimit(const std::filesystem::path& root = "/");

// An equal share of the cores that this process may use, less one that is left for moving and
// summing gradients; at least one. Results depend on it, so the number of servers plays no part.
int CoresPerWorker(int workers, int cores = AllowedCores(),
                   std::optional<double> cpu_limit = CpuLimit());

}  // namespace kvtrain

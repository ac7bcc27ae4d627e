#pragma once

#include <filesystem>
#include <optional>

namespace kvtrain {

// The CPU time that this process's control groups allow it, in cores, if they limit it. `root` is
// where /proc and /sys are.
std::optional<double> CpuLimit(const std::filesystem::path& root = "/");

// The cores on which this process may run, or fewer if its CPU time is limited.
int UsableCores(std::optional<double> cpu_limit = CpuLimit());

// A worker's share of the cores, and at least one. One core is set aside for sending and summing
// gradients. Results depend on the share, so the number of servers does not enter into it.
int CoresPerWorker(int workers, int cores = UsableCores());

}  // namespace kvtrain

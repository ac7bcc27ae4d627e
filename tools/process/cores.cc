#include "tools/process/cores.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

// No limit is "max" in version 2 of control groups, and -1 in version 1.
std::optional<double> LimitOfGroup(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> CpuLimit(const fs::path& root) {
  std::optional<double> lowest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    const bool version_one = absl::c_linear_search(controllers, "cpu");
    if (!version_one && !fields[1].empty()) continue;

    // A parent's limit holds too, and in a container the mount may be the process's own group.
    const fs::path mount = root / (version_one ? "sys/fs/cgroup/cpu" : "sys/fs/cgroup");
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      const std::optional<double> limit = LimitOfGroup(mount / group);
      if (limit && (!lowest || *limit < *lowest)) lowest = limit;
      if (group.empty()) break;
    }
  }
  return lowest;
}

int UsableCores(std::optional<double> cpu_limit) {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return cpu_limit && *cpu_limit < cores ? static_cast<int>(std::ceil(*cpu_limit)) : cores;
}

int CoresPerWorker(int workers, int cores) { return std::max(1, (cores - 1) / workers); }

}  // namespace kvtrain

#include "tools/process/cores.h"

#include <fstream>
#include <map>

#include "tests/support/checks.h"
#include "tests/support/files.h"

namespace kvtrain {
namespace {

std::optional<double> LimitGiven(const std::map<std::string, std::string>& files) {
  const Scratchpad pad;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(pad.Path(name)).parent_path());
    std::ofstream(pad.Path(name)) << text;
  }
  return CpuLimit(pad.Path(""));
}

TEST(CpuLimit, IsTheLowestOfAGroupAndItsParents) {
  EXPECT_EQ(LimitGiven({{"proc/self/cgroup", "0::/pods/a/b\n"},
                        {"sys/fs/cgroup/pods/cpu.max", "800000 100000\n"},
                        {"sys/fs/cgroup/pods/a/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/pods/a/b/cpu.max", "max 100000\n"}}),
            2.5);
}

TEST(CpuLimit, IsFoundInAContainerOfVersionOne) {
  EXPECT_EQ(LimitGiven({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            3);
}

TEST(CpuLimit, IsAbsentWhereNothingSetsOne) {
  EXPECT_EQ(LimitGiven({}), std::nullopt);
  EXPECT_EQ(LimitGiven({{"proc/self/cgroup", "4:cpu:/\n0::/\n"},
                        {"sys/fs/cgroup/cpu.max", "max 100000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
}

TEST(Cores, FollowTheLimitAndAreDividedAmongWorkers) {
  EXPECT_EQ(UsableCores(0.5), 1);
  EXPECT_EQ(UsableCores(1e6), UsableCores(std::nullopt));
  EXPECT_EQ(CoresPerWorker(2, 9), 4);
  EXPECT_EQ(CoresPerWorker(4, 2), 1);
}

}  // namespace
}  // namespace kvtrain

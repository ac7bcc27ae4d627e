#include "kvstore/job/scheduler_tenure.h"

#include <filesystem>
#include <thread>

#include "tests/support/checks.h"
#include "tests/support/files.h"

namespace kvtrain {
namespace {

constexpr Duration kShortHandover = std::chrono::seconds(1);

std::unique_ptr<SchedulerTenure> TakeTenure(const Scratchpad& pad, Duration timeout) {
  return Must(SchedulerTenure::Take(pad.Path("run"), timeout, kShortHandover));
}

TEST(SchedulerTenure, EndsBeforeASuccessorsBeginsAndStaysEndedAfterIt) {
  const Scratchpad pad;
  auto first = TakeTenure(pad, std::chrono::minutes(1));
  const auto second = TakeTenure(pad, std::chrono::minutes(1));
  EXPECT_ERROR(first->Confirm(), "another scheduler has taken over");
  first.reset();
  std::this_thread::sleep_for(kShortHandover / 2);
  EXPECT_OK(second->Confirm());

  // A third comes and finishes while the second is frozen.
  TakeTenure(pad, std::chrono::minutes(1)).reset();
  EXPECT_TRUE(std::filesystem::is_empty(pad.Path("run")));
  EXPECT_ERROR(second->Confirm(), "another scheduler has taken over");
}

TEST(SchedulerTenure, IsNotConfirmedWhileItsFileCannotBeRead) {
  const Scratchpad pad;
  const auto tenure = TakeTenure(pad, kShortHandover);
  std::filesystem::remove(pad.Path("run/scheduler.tenure"));
  std::filesystem::create_directory(pad.Path("run/scheduler.tenure"));
  std::this_thread::sleep_for(kShortHandover / 2);
  EXPECT_ERROR(tenure->Confirm(), "cannot tell whether another scheduler has taken over");
}

}  // namespace
}  // namespace kvtrain

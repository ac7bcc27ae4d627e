#include "kvstore/job/scheduler_tenure.h"

#include <thread>

#include "kvstore/base/random_id.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {

SchedulerTenure::SchedulerTenure(const std::filesystem::path& folder, Duration timeout,
                                 Duration handover)
    : file_(folder / "scheduler.tenure"),
      token_(absl::StrCat(absl::Hex(RandomId(), absl::kZeroPad16))),
      timeout_(timeout),
      handover_(handover) {}

absl::StatusOr<std::unique_ptr<SchedulerTenure>> SchedulerTenure::Take(
    const std::filesystem::path& folder, Duration timeout, Duration handover) {
  std::unique_ptr<SchedulerTenure> tenure(new SchedulerTenure(folder, timeout, handover));
  KVTRAIN_TRY(blob::Write(tenure->file_, tenure->token_));
  std::this_thread::sleep_for(handover);
  KVTRAIN_TRY(tenure->Confirm());
  return tenure;
}

absl::Status SchedulerTenure::Confirm() {
  if (end_.ok()) end_ = Renew(Clock::now() + timeout_);
  return end_;
}

absl::Status SchedulerTenure::Renew(Time deadline) {
  // The rest of the handover is the margin for what the caller does next.
  const Duration term = handover_ * 2 / 5;
  while (Clock::now() >= confirmed_ + term) {
    const Time start = Clock::now();
    const absl::StatusOr<std::string> token = blob::Read(file_);
    // A successor that has finished has removed the file.
    if (token.ok() ? *token != token_ : absl::IsNotFound(token.status())) {
      return absl::AbortedError("another scheduler has taken over the job in " +
                                file_.parent_path().string());
    }
    if (token.ok()) confirmed_ = start;
    if (Clock::now() < confirmed_ + term) break;
    if (Clock::now() >= deadline) {
      return absl::UnavailableError(absl::StrCat(
          "cannot tell whether another scheduler has taken over: ",
          token.ok() ? file_.string() + " is too slow to read" : token.status().ToString()));
    }
    std::this_thread::sleep_for(term / 10);
  }
  return absl::OkStatus();
}

SchedulerTenure::~SchedulerTenure() {
  confirmed_ = Time::min();
  if (end_.ok() && Renew(Clock::now()).ok()) blob::Remove(file_).IgnoreError();
}

}  // namespace kvtrain

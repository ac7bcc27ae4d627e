#include "kvstore/blob/lease.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kvstore/base/status.h"
#include "kvstore/transport/signal_free_thread.h"

namespace kvtrain::blob {
namespace {

constexpr const char* kLeasesFolder = ".kvtrain.leases";
constexpr std::chrono::seconds kRenewalInterval(3);
constexpr std::chrono::seconds kLeaseLifetime(12);
// A store rounds its times to seconds, so a holder gives up sooner than others take over.
constexpr Duration kLeaseHeldFor = kLeaseLifetime - std::chrono::seconds(1);
constexpr unsigned kMaxLeasePauseMs = 1000;

// The same for all processes that can see each other's ids, or empty if that cannot be told.
std::string ProcessSpace() {
  std::string boot;
  struct stat space {};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      stat("/proc/self/ns/pid", &space) != 0) {
    return "";
  }
  return absl::StrCat(boot, "-", space.st_ino);
}

// The parts of a lease's name.
struct LeaseName {
  static std::optional<LeaseName> Parse(const std::string& text) {
    const std::vector<std::string> parts = absl::StrSplit(text, '_');
    pid_t process = 0;
    if (parts.size() != 5 || !absl::SimpleAtoi(parts[3], &process) || process <= 0) {
      return std::nullopt;
    }
    return LeaseName{parts[0], parts[1] == "exclusive", parts[2], process};
  }

  // Each attempt has a name of its own, so that it is not mistaken for a renewal.
  std::string NewText() const {
    return absl::StrCat(job, exclusive ? "_exclusive_" : "_shared_", space, "_", process, "_",
                        std::random_device()());
  }

  bool IsRivalOf(const LeaseName& other) const {
    return job != other.job || (exclusive && other.exclusive);
  }

  bool IsKnownDeadTo(const LeaseName& other) const {
    return !space.empty() && space == other.space && kill(process, 0) != 0 && errno == ESRCH;
  }

  std::string job;
  bool exclusive;
  std::string space;
  pid_t process;
};

}  // namespace

Lease::Lease(const std::filesystem::path& folder, uint64_t job, bool exclusive)
    : leases_(folder / kLeasesFolder), job_(absl::StrCat(job)), exclusive_(exclusive) {}

absl::StatusOr<std::unique_ptr<Lease>> Lease::Take(const std::filesystem::path& folder,
                                                   uint64_t job, bool exclusive) {
  std::unique_ptr<Lease> lease(new Lease(folder, job, exclusive));
  std::map<std::string, int64_t> first_seen;
  for (const Time deadline = Clock::now() + 3 * kLeaseLifetime; Clock::now() < deadline;) {
    KVTRAIN_ASSIGN(const std::vector<Entry> rivals, lease->TryTake());
    if (rivals.empty()) {
      lease->renewer_ = SignalFreeThread(&Lease::Renew, lease.get());
      return lease;
    }
    for (const Entry& rival : rivals) {
      const int64_t first = first_seen.emplace(rival.name, rival.modified).first->second;
      if (first != rival.modified) return nullptr;
    }
    // The pause is random, so that one of two jobs which start together wins.
    std::this_thread::sleep_for(
        std::chrono::milliseconds(std::random_device()() % kMaxLeasePauseMs));
  }
  return nullptr;
}

absl::StatusOr<std::vector<Entry>> Lease::TryTake() {
  if (!name_.empty()) KVTRAIN_TRY(Remove(leases_ / std::exchange(name_, "")));
  const LeaseName own{job_, exclusive_, ProcessSpace(), process_};
  const std::string name = own.NewText();
  const Time start = Clock::now();
  KVTRAIN_TRY(Write(leases_ / name, ""));
  name_ = name;
  KVTRAIN_ASSIGN(const std::vector<Entry> entries, List(leases_));
  const auto written = std::ranges::find(entries, name_, &Entry::name);
  if (written == entries.end()) {
    return absl::InternalError(absl::StrCat("the listing of ", leases_.native(),
                                            " lacks an object that was just written"));
  }
  std::vector<Entry> rivals;
  for (const Entry& entry : entries) {
    const std::optional<LeaseName> other = LeaseName::Parse(entry.name);
    if (!other || entry.name == name_) continue;
    if (written->modified - entry.modified > kLeaseLifetime.count() || other->IsKnownDeadTo(own)) {
      Remove(leases_ / entry.name).IgnoreError();
    } else if (other->IsRivalOf(own)) {
      rivals.push_back(entry);
    }
  }
  if (rivals.empty()) {
    held_until_ = start + kLeaseHeldFor;
  } else {
    KVTRAIN_TRY(Remove(leases_ / std::exchange(name_, "")));
  }
  return rivals;
}

void Lease::Renew() {
  const std::future<void> released = released_.get_future();
  while (released.wait_for(kRenewalInterval) == std::future_status::timeout) {
    const Time start = Clock::now();
    if (!IsHeld()) {
      TryTake().IgnoreError();
    } else if (Write(leases_ / name_, "").ok() && IsHeld()) {
      held_until_ = start + kLeaseHeldFor;
    }
  }
}

Lease::~Lease() {
  // A forked child has neither the thread nor the lease.
  if (getpid() != process_) {
    if (renewer_.joinable()) renewer_.detach();
    return;
  }
  released_.set_value();
  if (renewer_.joinable()) renewer_.join();
  // After a lapse the store may well be out of reach, and the object no longer counts.
  if (IsHeld()) Remove(leases_ / name_).IgnoreError();
}

}  // namespace kvtrain::blob

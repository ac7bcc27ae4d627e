#include "kvstore/environment.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Leaves `count` alone if the variable is unset.
absl::Status ReadCount(const char* name, int least, std::optional<int>& count) {
  const std::string text = Variable(name);
  if (text.empty()) return absl::OkStatus();
  int value = 0;
  if (!absl::SimpleAtoi(text, &value) || value < least) {
    return Invalid(name, " must be a whole number from ", least, " up, not ", Quoted(text));
  }
  count = value;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Duration> TimeoutFromSeconds(double seconds, const std::string& source) {
  if (!(seconds >= 0.1 && seconds <= 1e7)) {
    return Invalid(source, " must be between 0.1 and 10000000 seconds, not ", seconds);
  }
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

absl::StatusOr<Environment> ReadEnvironment() {
  Environment environment;
  environment.scheduler = Variable("KVTRAIN_SCHEDULER");
  environment.job_dir = Variable("KVTRAIN_JOB_DIR");
  KVTRAIN_TRY(ReadCount("KVTRAIN_RANK", 0, environment.rank));
  KVTRAIN_TRY(ReadCount("KVTRAIN_NUM_WORKERS", 1, environment.num_workers));
  KVTRAIN_TRY(ReadCount("KVTRAIN_NUM_SERVERS", 1, environment.num_servers));
  KVTRAIN_TRY(ReadCount("LOCAL_WORLD_SIZE", 1, environment.local_workers));

  if (const std::string text = Variable("KVTRAIN_TIMEOUT"); !text.empty()) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds)) {
      return Invalid("KVTRAIN_TIMEOUT must be a number of seconds, not ", Quoted(text));
    }
    KVTRAIN_ASSIGN(environment.timeout, TimeoutFromSeconds(seconds, "KVTRAIN_TIMEOUT"));
  }
  if (const std::string text = Variable("KVTRAIN_INSECURE");
      !text.empty() && !absl::SimpleAtob(text, &environment.insecure)) {
    return Invalid("KVTRAIN_INSECURE must be 1 or 0, not ", Quoted(text));
  }
  environment.resume = Variable("KVTRAIN_RESUME") == "1";
  return environment;
}

absl::StatusOr<std::optional<TorchrunPlace>> ReadTorchrunPlace() {
  std::optional<int> rank;
  std::optional<int> world_size;
  KVTRAIN_TRY(ReadCount("RANK", 0, rank));
  KVTRAIN_TRY(ReadCount("WORLD_SIZE", 1, world_size));
  if (!rank || !world_size) return std::nullopt;
  return TorchrunPlace{*rank, *world_size};
}

}  // namespace kvtrain

#include "tools/cli/server_flags.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "tools/process/cores.h"

DEFINE_string(server_memory, "",
              "SIZE: the most that a server's values and state may take, as in 8GB");
DEFINE_string(server_disk, "",
              "DIR: a local folder for the rows that do not fit in --server-memory");
DEFINE_int32(server_threads, 0,
             "N: the threads on which a server computes (its share of the cores)");

namespace kvtrain {
namespace {

absl::StatusOr<uint64_t> ParseBytes(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  absl::string_view rest = lower;
  absl::ConsumeSuffix(&rest, "b");
  const double base = absl::ConsumeSuffix(&rest, "i") ? 1024 : 1000;
  const size_t power = rest.empty() ? 0 : absl::string_view("kmgt").find(rest.back()) + 1;
  if (power > 0) rest.remove_suffix(1);
  double amount = 0;
  if (absl::SimpleAtod(rest, &amount)) amount *= std::pow(base, power);
  if (amount >= 1 && amount < 1e18) return static_cast<uint64_t>(amount);
  return Invalid("--server-memory takes a size such as 500MB or 8GiB, not ", Quoted(text));
}

}  // namespace

absl::StatusOr<ServerLimits> ReadServerLimits(const Arguments& arguments, int servers) {
  ServerLimits limits{.threads = std::max(1, UsableCores() / servers)};
  if (arguments.Has("server_threads")) {
    KVTRAIN_TRY(CheckRange("server_threads", FLAGS_server_threads, 1, 1024));
    limits.threads = FLAGS_server_threads;
  }
  if (arguments.Has("server_memory")) {
    KVTRAIN_ASSIGN(limits.memory, ParseBytes(FLAGS_server_memory));
  }
  if (arguments.Has("server_disk")) {
    if (!limits.memory)
      return Invalid("--server-disk needs --server-memory, the size of its cache");
    if (FLAGS_server_disk.empty() || blob::IsRemote(FLAGS_server_disk)) {
      return Invalid("--server-disk takes a local folder, not ", Quoted(FLAGS_server_disk));
    }
    limits.disk = FLAGS_server_disk;
  }
  return limits;
}

}  // namespace kvtrain

#include "kvstore/job/complete_options.h"

#include <glog/logging.h>

#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/network.h"

namespace kvtrain {

absl::Status CompleteOptions(Options& options) {
  KVTRAIN_ASSIGN(const Environment environment, ReadEnvironment());
  if (options.scheduler.empty()) options.scheduler = environment.scheduler;
  if (!options.rank) options.rank = environment.rank;
  if (!options.num_workers) options.num_workers = environment.num_workers;
  if (!options.rank) {
    KVTRAIN_ASSIGN(const std::optional<TorchrunVariables> torchrun, ReadTorchrunVariables());
    // torchrun's rank applies only if the job has torchrun's number of workers.
    if (torchrun && options.num_workers.value_or(torchrun->world_size) == torchrun->world_size) {
      options.rank = torchrun->rank;
      options.num_workers = torchrun->world_size;
    }
  }
  if (!options.timeout) {
    options.timeout = std::chrono::duration_cast<std::chrono::milliseconds>(environment.timeout);
  }
  if (!options.on_warning) {
    options.on_warning = [](const std::string& warning) { LOG(WARNING) << warning; };
  }

  if (options.scheduler.empty()) {
    return Invalid("no scheduler is named: run under `kvtrain launch`, or set KVTRAIN_SCHEDULER");
  }
  if (!IsInProcess(options.scheduler)) KVTRAIN_TRY(HostPort::Parse(options.scheduler).status());
  KVTRAIN_TRY(TimeoutFromSeconds(Seconds(*options.timeout), "the timeout").status());
  if (options.rank.value_or(0) < 0) return Invalid("a rank is at least 0, not ", *options.rank);
  if (options.num_workers.value_or(1) < 1) return Invalid("num_workers must be at least 1");
  if (options.chunk_bytes == 0 || options.byte_budget == 0) {
    return Invalid("chunk_bytes and byte_budget must be above 0");
  }
  if (!options.network) {
    KVTRAIN_ASSIGN(const Credentials credentials, FindCredentials(environment));
    options.network = std::make_shared<Network>(credentials);
  }
  return absl::OkStatus();
}

}  // namespace kvtrain

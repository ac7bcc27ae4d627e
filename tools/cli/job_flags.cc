#include "tools/cli/job_flags.h"

#include <thread>

#include "kvstore/base/status.h"
#include "kvstore/job/compression_names.h"
#include "kvstore/job/job_folder.h"
#include "kvstore/transport/address.h"
#include "kvstore/wire/limits.h"
#include "kvstore/wire/request_specs.h"
#include "tools/cli/console.h"

DEFINE_int32(workers, 1, "N: the number of workers (also -n)");
DEFINE_int32(servers, 1, "M: the number of servers (also -s)");
DEFINE_int32(partitions, kvtrain::JobShape().partitions,
             "P: the units in which keys are placed, and so the most servers (48)");
DEFINE_int32(replicas, 1, "R: 2 keeps a second copy of everything, so that a server may die (1)");
DEFINE_int32(min_workers, 0, "N: go on without lost workers while this many are left (all)");
DEFINE_int32(max_workers, 0, "N: the most workers that the running job may grow to (--workers)");
DEFINE_int32(max_servers, 0, "M: the most servers that the running job may grow to (--servers)");
DEFINE_int32(max_restarts, 0, "N: how many processes that die may be started again (0)");
DEFINE_string(scheduler, "", "HOST:PORT: the scheduler's address (KVTRAIN_SCHEDULER)");
DEFINE_int32(rank, 0, "R: this server's rank (KVTRAIN_RANK, or the scheduler's choice)");
DEFINE_string(job_dir, "", "DIR: the job's folder, or s3://BUCKET/PREFIX (KVTRAIN_JOB_DIR)");
DEFINE_double(timeout, 0, "SECONDS: the longest that one wait may last (KVTRAIN_TIMEOUT, or 300)");
DEFINE_string(transport, "auto",
              "NAME: auto, with shared memory within a host, or tcp (KVTRAIN_TRANSPORT)");
DEFINE_bool(insecure, false, "do without a secret, open to all who can reach the ports");
DEFINE_string(mode, "sync", "MODE: sync (default), async or ssp");
DEFINE_uint64(staleness, kvtrain::Options().staleness,
              "STEPS: how far a worker may lead the slowest, in ssp mode (2)");
// gflags keeps a pointer to the description.
static const std::string kCompressionHelp = "NAME: " + kvtrain::ListCompressionNames() + " (none)";
DEFINE_string(compression, "none", kCompressionHelp.c_str());
DEFINE_double(threshold, 0.5, "T: the magnitude that 2bit sends (0.5)");
DEFINE_uint64(seed, 0, "N: the seed of everything random (0)");
DEFINE_bool(json, false, "print JSON");

namespace kvtrain {

absl::StatusOr<Environment> ReadJobSettings(const Arguments& arguments) {
  KVTRAIN_ASSIGN(Environment settings, ReadEnvironment());
  if (arguments.Has("scheduler")) settings.scheduler = FLAGS_scheduler;
  if (arguments.Has("job_dir")) settings.job_dir = FLAGS_job_dir;
  if (arguments.Has("workers")) settings.num_workers = FLAGS_workers;
  if (arguments.Has("servers")) settings.num_servers = FLAGS_servers;
  if (arguments.Has("insecure")) settings.insecure = FLAGS_insecure;
  if (arguments.Has("rank")) {
    KVTRAIN_TRY(CheckRange("rank", FLAGS_rank, 0, kMaxPartitions - 1));
    settings.rank = FLAGS_rank;
  }
  if (arguments.Has("timeout")) {
    KVTRAIN_ASSIGN(settings.timeout, TimeoutFromSeconds(FLAGS_timeout, "--timeout"));
  }
  if (arguments.Has("transport")) {
    KVTRAIN_ASSIGN(settings.shares_memory, TransportSharesMemory(FLAGS_transport, "--transport"));
  }
  return settings;
}

std::vector<std::string> WithLauncherFlags(std::vector<std::string> flags) {
  flags.insert(flags.end(), {"job_dir", "replicas", "min_workers", "max_workers", "max_servers",
                             "max_restarts", "timeout", "transport", "partitions", "server_memory",
                             "server_disk", "server_threads", "metrics_port"});
  return flags;
}

absl::StatusOr<std::string> FindScheduler(const Environment& settings, Duration timeout) {
  if (!settings.scheduler.empty()) {
    KVTRAIN_TRY(HostPort::Parse(settings.scheduler).status());
    return settings.scheduler;
  }
  if (settings.job_dir.empty()) return Invalid("--scheduler or --job-dir is needed");
  for (const Time deadline = Clock::now() + timeout;;) {
    KVTRAIN_ASSIGN(std::string address, job_folder::ReadSchedulerAddress(settings.job_dir));
    if (!address.empty()) return address;
    if (Clock::now() >= deadline) {
      return absl::UnavailableError("no scheduler process is running in " + settings.job_dir);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

absl::StatusOr<JobShape> ReadJobShape(const Environment& settings) {
  JobShape shape{.workers = settings.num_workers.value_or(1),
                 .servers = settings.num_servers.value_or(1),
                 .partitions = FLAGS_partitions,
                 .replicas = FLAGS_replicas,
                 .max_restarts = FLAGS_max_restarts};
  const auto if_given = [](const char* name, int value) {
    return gflags::GetCommandLineFlagInfoOrDie(name).is_default ? std::nullopt
                                                                : std::optional(value);
  };
  shape.min_workers = if_given("min_workers", FLAGS_min_workers);
  shape.max_workers = if_given("max_workers", FLAGS_max_workers);
  shape.max_servers = if_given("max_servers", FLAGS_max_servers);
  KVTRAIN_TRY(CheckJobShape(shape));
  return shape;
}

absl::StatusOr<StoreChoice> ReadStoreChoice(const Arguments& arguments) {
  if (FLAGS_mode != "sync" && FLAGS_mode != "async" && FLAGS_mode != "ssp") {
    return Invalid("unknown mode ", Quoted(FLAGS_mode), "; use sync, async or ssp");
  }
  if (arguments.Has("staleness") && FLAGS_mode != "ssp") {
    return Invalid("--staleness needs --mode ssp");
  }
  return StoreChoice{
      "dist_" + FLAGS_mode,
      {.staleness = FLAGS_staleness, .seed = FLAGS_seed, .on_warning = PrintWarning}};
}

absl::StatusOr<Compression> ReadCompression(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const Compression compression,
                 Compression::named(FLAGS_compression, static_cast<float>(FLAGS_threshold)));
  if (arguments.Has("threshold") && compression.type != Compression::Type::kTwoBit) {
    return Invalid("--threshold needs --compression 2bit");
  }
  if (!CheckThresholds(compression.pos_threshold, compression.neg_threshold).ok()) {
    return Invalid("--threshold must be finite and above 0, not ", FLAGS_threshold);
  }
  return compression;
}

}  // namespace kvtrain

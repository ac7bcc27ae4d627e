#include <algorithm>
#include <thread>

#include "kvstore/base/random_id.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"
#include "kvstore/wire/message.h"
#include "tools/cli/console.h"
#include "tools/cli/job_flags.h"
#include "tools/commands/commands.h"
#include "tools/launch/scheduler_client.h"
#include "tools/observe/find_job.h"
#include "tools/observe/status_text.h"

namespace kvtrain {
namespace {

constexpr Duration kScalePollInterval = std::chrono::milliseconds(100);

uint32_t CountAlive(proto::Role role, const proto::StatusReport& report) {
  return std::ranges::count_if(report.nodes(), [role](const proto::StatusReport::Entry& entry) {
    return entry.alive() && entry.node().role() == role;
  });
}

// A new worker counts once it has pushed, and a new server once its partitions have arrived.
bool HasSize(const proto::ScaleRequest& request, const proto::StatusReport& report) {
  const bool all_train = std::ranges::none_of(report.nodes(), [](const auto& entry) {
    return entry.alive() && entry.node().role() == proto::ROLE_WORKER && entry.node().step() == 0;
  });
  return report.phase() == proto::PHASE_RUNNING &&
         (request.workers() == 0 ||
          (CountAlive(proto::ROLE_WORKER, report) == request.workers() && all_train)) &&
         (request.servers() == 0 ||
          (CountAlive(proto::ROLE_SERVER, report) == request.servers() && report.moves().empty()));
}

absl::StatusOr<proto::ScaleRequest> ReadScaleRequest(const Arguments& arguments,
                                                     const Environment& settings) {
  if (!arguments.Has("workers") && !arguments.Has("servers"))
    return Invalid("--workers or --servers is needed");
  proto::ScaleRequest request;
  request.set_id(RandomId());
  if (const int workers = settings.num_workers.value_or(0); arguments.Has("workers")) {
    KVTRAIN_TRY(CheckRange("workers", workers, 1, kMaxWorkers));
    request.set_workers(workers);
  }
  if (const int servers = settings.num_servers.value_or(0); arguments.Has("servers")) {
    KVTRAIN_TRY(CheckRange("servers", servers, 1, kMaxPartitions));
    request.set_servers(servers);
  }
  return request;
}

// Gives up once the membership has stood still for `patience`.
absl::StatusOr<proto::StatusReport> AwaitSize(const proto::ScaleRequest& request, JobEndpoint& job,
                                              Duration patience) {
  uint64_t epoch = 0;
  for (Time last_change;; std::this_thread::sleep_for(kScalePollInterval)) {
    const absl::StatusOr<proto::StatusReport> report = QueryJobStatus(job);
    KVTRAIN_TRY(Within("the job may have ended before it had that size", report.status()));
    if (HasSize(request, *report)) return *report;
    if (report->phase() >= proto::PHASE_FINISHED)
      return absl::AbortedError("the job has ended before it had that size");
    if (report->has_scale() && report->scale().id() != request.id())
      return absl::AbortedError("a later `kvtrain scale` has asked for another size");
    if (report->epoch() != epoch || last_change == Time()) last_change = Clock::now();
    epoch = report->epoch();
    if (Clock::now() - last_change < patience) continue;
    return absl::DeadlineExceededError(absl::StrCat(
        "the job does not have that size after ", InSeconds(patience),
        "; its workers change only once they train, and reach a barrier or a join between steps"));
  }
}

absl::Status RunScale(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const proto::ScaleRequest request, ReadScaleRequest(arguments, settings));
  KVTRAIN_ASSIGN(JobEndpoint job, FindJob(arguments));
  // The query also finds out whether the job is insecure.
  KVTRAIN_TRY(QueryJobStatus(job).status());
  SchedulerClient scheduler(job.scheduler, job.credentials);
  scheduler.RequestScale(request);
  KVTRAIN_TRY(scheduler.AwaitAnswer(job.timeout).status());
  KVTRAIN_ASSIGN(const proto::StatusReport report, AwaitSize(request, job, settings.timeout));
  PrintLine(StatusAsTable(report));
  return absl::OkStatus();
}

}  // namespace

Command ScaleCommand() {
  return {"scale",
          "Changes the number of workers or servers of a launched job, while it runs.",
          "--job-dir DIR | --scheduler HOST:PORT [--workers N] [--servers M]",
          {"job_dir", "scheduler", "workers", "servers", "timeout"},
          Command::Positionals::kNone,
          RunScale};
}

}  // namespace kvtrain

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/transport/dialer.h"
#include "tools/cli/job_flags.h"
#include "tools/observe/checks.h"
#include "tools/observe/find_job.h"
#include "tools/observe/status_text.h"

namespace kvtrain {
namespace {

using Level = CheckResult::Level;

CheckResult Problem(const std::string& subject, const absl::Status& status,
                    const std::string& fix) {
  return {Level::kProblem, subject, std::string(status.message()), fix};
}

CheckResult Secret(const Environment& settings) {
  const absl::StatusOr<Credentials> credentials = FindCredentials(settings);
  if (!credentials.ok())
    return Problem("settings", credentials.status(), "jobs started by hand need it");
  if (credentials->secret.empty()) {
    return {Level::kNote, "settings", "no secret is set, and jobs are open to all",
            "unset KVTRAIN_INSECURE"};
  }
  return {Level::kOk, "settings",
          credentials->is_private ? "no secret is set, so this user's private one is used"
                                  : "a secret is set"};
}

CheckResult Folder(const std::string& path) {
  if (blob::IsRemote(path)) {
    const absl::Status listed = blob::List(path).status();
    if (listed.ok()) return {Level::kOk, "job folder", path + " can be listed"};
    return Problem("job folder", listed, "every host needs to reach it, with AWS credentials");
  }
  if (access(path.c_str(), W_OK | X_OK) != 0) {
    return {Level::kProblem, "job folder", absl::StrCat(path, ": ", std::strerror(errno)),
            "it must be writable, and at the same path on every host"};
  }
  std::error_code ignored;
  const double gigabytes =
      static_cast<double>(std::filesystem::space(path, ignored).available) / 1e9;
  const std::string text = absl::StrFormat("%s has %.1f GB free", path, gigabytes);
  if (gigabytes >= 1) return {Level::kOk, "job folder", text};
  return {Level::kNote, "job folder", text, "make room for the checkpoints"};
}

CheckResult Unreachable(const std::string& subject, const std::string& address,
                        const std::string& text) {
  const absl::StatusOr<HostPort> peer = HostPort::Parse(address);
  if (!peer.ok()) return Problem(subject, peer.status(), "correct the address");
  const absl::StatusOr<std::string> own = AddressTowards(peer->host);
  if (!own.ok())
    return Problem(subject, own.status(), "correct the name, or use --advertise there");
  return {Level::kProblem, subject, text,
          absl::StrCat("check that it runs, that its --bind is an address that this host reaches, "
                       "and that no firewall blocks port ",
                       peer->port)};
}

// A server refuses a status query, and any answer shows that it can be reached.
void CheckServers(const JobEndpoint& job, const proto::StatusReport& report,
                  std::vector<CheckResult>& results) {
  Channel channel(Channel::Purpose::kData, job.credentials);
  // A launcher that keeps its job on loopback leaves tensors unencrypted.
  Channel local(Channel::Purpose::kData, {job.credentials.secret, /*same_host=*/true});
  Message query;
  query.header.mutable_status_query();
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    const std::string name = absl::StrCat(RoleName(node.role()), " ", node.rank());
    if (entry.lost()) {
      results.push_back({Level::kProblem, name, "the job has lost it, on " + Quoted(node.host()),
                         "see its log, and start it again in its rank"});
    }
    if (node.role() != proto::ROLE_SERVER || !entry.alive()) continue;
    if (report.phase() != proto::PHASE_RUNNING) {
      results.push_back({Level::kNote, name, "it answers only while the job runs"});
      continue;
    }
    std::array dialers = {Dialer(channel, node.address(), 1), Dialer(local, node.address(), 1)};
    for (Dialer& dialer : dialers) dialer.Send(query);
    const Time start = Clock::now();
    bool answered = false;
    while (!answered && Clock::now() < start + job.timeout) {
      std::array items = {dialers[0].PollItem(), dialers[1].PollItem()};
      Poll(items, start + job.timeout);
      answered = dialers[0].Receive() || dialers[1].Receive();
    }
    results.push_back(
        answered ? CheckResult{Level::kOk, name,
                               absl::StrFormat("%s answered in %.0f ms", node.address(),
                                               1000 * Seconds(Clock::now() - start))}
                 : Unreachable(name, node.address(),
                               absl::StrCat(Quoted(node.address()), " has not answered for ",
                                            InSeconds(job.timeout))));
  }
}

}  // namespace

std::vector<CheckResult> CheckJob(const Arguments& arguments) {
  const absl::StatusOr<Environment> settings = ReadJobSettings(arguments);
  if (!settings.ok()) return {Problem("settings", settings.status(), "correct it, or unset it")};
  std::vector<CheckResult> results = {Secret(*settings)};
  if (!settings->job_dir.empty()) results.push_back(Folder(settings->job_dir));
  if (settings->job_dir.empty() && settings->scheduler.empty()) {
    results.push_back({Level::kNote, "scheduler", "none is named",
                       "pass --job-dir or --scheduler to check a running job"});
    return results;
  }
  absl::StatusOr<JobEndpoint> job = FindJob(arguments);
  if (!job.ok()) {
    results.push_back(Problem("scheduler", job.status(), "name a job of yours that is running"));
    return results;
  }
  const auto report = QueryJobStatus(*job);
  if (absl::IsUnavailable(report.status())) {
    results.push_back(
        Unreachable("scheduler", job->scheduler, std::string(report.status().message())));
  } else if (!report.ok()) {
    results.push_back(
        Problem("scheduler", report.status(), "use the secret and the version that the job does"));
  } else {
    const std::string detail = report->detail().empty() ? "" : ": " + report->detail();
    results.push_back({Level::kOk, "scheduler",
                       absl::StrCat(job->scheduler, " says that the job is ",
                                    PhaseName(report->phase()), detail)});
    CheckServers(*job, *report, results);
  }
  return results;
}

}  // namespace kvtrain

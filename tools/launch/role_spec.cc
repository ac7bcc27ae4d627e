#include "tools/launch/role_spec.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kvstore/transport/address.h"
#include "tools/process/cores.h"
#include "tools/process/process_group.h"

namespace kvtrain {
namespace {

// Those of a role are left out, since each host has its own.
constexpr std::array kAwsVariables = {"AWS_ACCESS_KEY_ID",
                                      "AWS_SECRET_ACCESS_KEY",
                                      "AWS_SESSION_TOKEN",
                                      "AWS_PROFILE",
                                      "AWS_DEFAULT_PROFILE",
                                      "AWS_CONFIG_FILE",
                                      "AWS_SHARED_CREDENTIALS_FILE",
                                      "AWS_REGION",
                                      "AWS_DEFAULT_REGION",
                                      "AWS_ENDPOINT_URL",
                                      "AWS_ENDPOINT_URL_S3",
                                      "AWS_CA_BUNDLE",
                                      "AWS_MAX_ATTEMPTS",
                                      "AWS_EC2_METADATA_DISABLED"};

// Credentials go to other hosts only for a job that shows a use for them.
bool NamesObjectStorage(const LaunchOptions& options) {
  const auto is_url = [](const std::string& word) { return absl::StrContains(word, "s3://"); };
  return is_url(options.job_dir) || std::ranges::any_of(options.command, is_url);
}

}  // namespace

RoleSpecFactory::RoleSpecFactory(const LaunchOptions& options, const JobFolderLock& folder_lock)
    : options_(options), folder_lock_(folder_lock), master_port_(FreePort()) {}

const Host* RoleSpecFactory::HostOf(proto::Role role, int rank) const {
  if (!options_.cluster || role == proto::ROLE_SCHEDULER) return nullptr;
  const Cluster& cluster = *options_.cluster;
  // Workers that join later go to the hosts in turn.
  const int workers = options_.shape.workers;
  return &cluster.hosts[rank < workers ? cluster.HostIndex(role, rank, workers)
                                       : rank % cluster.hosts.size()];
}

RoleSpec RoleSpecFactory::Make(proto::Role role, int rank) const {
  RoleSpec spec{role, rank, HostOf(role, rank)};
  if (role == proto::ROLE_SCHEDULER) DescribeScheduler(spec);
  if (role == proto::ROLE_SERVER) DescribeServer(spec);
  if (role == proto::ROLE_WORKER) DescribeWorker(spec);
  spec.environment.insert({{"KVTRAIN_SCHEDULER", scheduler_},
                           {"KVTRAIN_RANK", absl::StrCat(rank)},
                           {"KVTRAIN_NUM_WORKERS", absl::StrCat(options_.shape.worker_ranks())},
                           {"KVTRAIN_NUM_SERVERS", absl::StrCat(options_.shape.servers)},
                           {"KVTRAIN_JOB_DIR", options_.job_dir},
                           {"KVTRAIN_TIMEOUT", absl::StrCat(Seconds(options_.timeout))},
                           {"KVTRAIN_INSECURE", options_.insecure ? "1" : "0"},
                           {"KVTRAIN_TRANSPORT", options_.shares_memory ? "auto" : "tcp"},
                           {"KVTRAIN_SAME_HOST", options_.cluster ? "0" : "1"}});
  spec.environment["KVTRAIN_SECRET"] = options_.secret;
  spec.environment["KVTRAIN_SECRET_FILE"] = "";
  // ps-lite's variables must not leak in from whatever started the launcher.
  for (const char* name : {"DMLC_ROLE", "DMLC_PS_ROOT_URI", "DMLC_NODE_HOST", "DMLC_INTERFACE"}) {
    if (std::getenv(name) != nullptr) spec.environment.emplace(name, "");
  }
  if (spec.host == nullptr) return spec;
  // ssh passes on none of these, and the command would not mean the same without them.
  for (const char* name : {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "OMP_NUM_THREADS"}) {
    if (const char* value = std::getenv(name)) spec.environment.emplace(name, value);
  }
  if (!NamesObjectStorage(options_)) return spec;
  for (const char* name : kAwsVariables) {
    if (const char* value = std::getenv(name)) spec.environment.emplace(name, value);
  }
  return spec;
}

void RoleSpecFactory::DescribeScheduler(RoleSpec& spec) const {
  const JobShape& shape = options_.shape;
  spec.environment = options_.scheduler_environment;
  spec.environment["KVTRAIN_JOB_ID"] = absl::StrCat(folder_lock_.job());
  spec.argv = {OwnProgram(),
               "scheduler",
               absl::StrCat("--workers=", shape.workers),
               absl::StrCat("--max-servers=", shape.server_ranks()),
               absl::StrCat("--partitions=", shape.partitions),
               absl::StrCat("--replicas=", shape.replicas),
               absl::StrCat("--min-workers=", shape.required_workers()),
               absl::StrCat("--max-restarts=", shape.max_restarts),
               "--state-file=" + folder_lock_.state_file()};
  if (shape.max_workers) spec.argv.push_back(absl::StrCat("--max-workers=", *shape.max_workers));
  spec.argv.insert(spec.argv.end(), options_.scheduler_flags.begin(),
                   options_.scheduler_flags.end());
  if (!options_.cluster) return;
  const std::string& given = options_.cluster->advertise;
  const std::string own = given.empty() ? options_.cluster->OwnAddress() : given;
  // A host name may resolve differently here than on other hosts, so with one, listen on all
  // addresses.
  if (given.empty() && own != HostName()) {
    spec.argv.push_back("--bind=" + own);
  } else {
    spec.argv.insert(spec.argv.end(), {"--bind=0.0.0.0", "--advertise=" + own});
  }
}

void RoleSpecFactory::DescribeServer(RoleSpec& spec) const {
  spec.environment = options_.server_environment;
  spec.argv = {options_.cluster ? options_.cluster->program : OwnProgram(), "server"};
  if (options_.cluster) spec.argv.emplace_back("--bind=auto");
  spec.argv.insert(spec.argv.end(), options_.server_flags.begin(), options_.server_flags.end());
}

void RoleSpecFactory::DescribeWorker(RoleSpec& spec) const {
  // The cores are shared among the workers that there must be for this one to have been started.
  const int workers = std::max(options_.shape.workers, spec.rank + 1);
  int local_rank = 0;
  int local_workers = 0;
  for (int other = 0; other < workers; ++other) {
    const Host* host = HostOf(proto::ROLE_WORKER, other);
    if (host != nullptr && (host->name != spec.host->name || host->port != spec.host->port)) {
      continue;
    }
    ++local_workers;
    if (other < spec.rank) ++local_rank;
  }
  const Host* first = HostOf(proto::ROLE_WORKER, 0);
  spec.argv = options_.command;
  spec.environment = options_.worker_environment;
  spec.environment.insert({{"RANK", absl::StrCat(spec.rank)},
                           {"LOCAL_RANK", absl::StrCat(local_rank)},
                           {"WORLD_SIZE", absl::StrCat(options_.shape.worker_ranks())},
                           {"LOCAL_WORLD_SIZE", absl::StrCat(local_workers)},
                           {"MASTER_ADDR", first == nullptr ? "127.0.0.1" : first->name},
                           {"MASTER_PORT", absl::StrCat(master_port_)}});
  // On another host, the agent counts the cores.
  if (spec.host == nullptr && std::getenv("OMP_NUM_THREADS") == nullptr) {
    spec.environment.emplace("OMP_NUM_THREADS", absl::StrCat(CoresPerWorker(workers)));
  }
}

}  // namespace kvtrain

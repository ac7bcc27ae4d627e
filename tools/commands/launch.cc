#include <cstdlib>
#include <filesystem>

#include "kvstore/base/status.h"
#include "kvstore/transport/address.h"
#include "tools/cli/job_flags.h"
#include "tools/commands/commands.h"
#include "tools/commands/listen_flags.h"
#include "tools/launch/launch_flags.h"
#include "tools/launch/launcher.h"
#include "tools/launch/remote/agent.h"
#include "tools/process/process_group.h"

DEFINE_string(launcher, "local", "NAME: local (default), ssh (the default with -H), slurm or mpi");
DEFINE_string(hostfile, "", "FILE: one [USER@]HOST[:PORT] a line, for ssh and mpi (also -H)");
DEFINE_string(launcher_arg, "", "WORD: one more argument for ssh, srun or mpirun; may be repeated");
DEFINE_string(sync_dst_dir, "", "DIR: copy the working folder there on every host, and run in it");
DEFINE_string(remote_kvtrain, "", "PATH: where kvtrain is on the hosts (where it is here)");
DEFINE_string(env, "", "NAME[=VALUE]: a variable for every process; may be repeated");
DEFINE_string(env_worker, "", "NAME[=VALUE]: a variable for the workers");
DEFINE_string(env_server, "", "NAME[=VALUE]: a variable for the servers");
DEFINE_uint32(protocol, 0, "N: the launcher's protocol version");

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

absl::Status AddVariables(const Arguments& arguments, const std::string& flag,
                          LaunchOptions::Variables& variables) {
  for (const std::string& entry : arguments.All(flag)) {
    const size_t equals = entry.find('=');
    const std::string name = entry.substr(0, equals);
    if (name == "KVTRAIN_SECRET" || name == "KVTRAIN_SECRET_FILE") {
      if (equals == std::string::npos) continue;
      return Invalid("set ", name, " in the launcher's environment, which passes the secret on");
    }
    const char* value =
        equals == std::string::npos ? std::getenv(name.c_str()) : &entry[equals + 1];
    if (name.empty() || value == nullptr) {
      return Invalid(Spelled(flag), " takes NAME=VALUE or the name of a variable that is set, not ",
                     Quoted(entry));
    }
    variables[name] = value;
  }
  return absl::OkStatus();
}

absl::Status ReadHosts(const std::string& launcher, Cluster& cluster) {
  const bool has_file = !FLAGS_hostfile.empty();
  if (launcher == "slurm") {
    if (has_file) return Invalid("slurm uses the nodes of its allocation, so leave out -H");
    cluster.kind = Cluster::Kind::kSlurm;
    KVTRAIN_ASSIGN(cluster.hosts, SlurmHosts());
    return absl::OkStatus();
  }
  if (launcher != "ssh" && launcher != "mpi") {
    return Invalid("unknown launcher ", Quoted(launcher), "; use local, ssh, slurm or mpi");
  }
  cluster.kind = launcher == "ssh" ? Cluster::Kind::kSsh : Cluster::Kind::kMpi;
  if (!has_file && launcher == "ssh") return Invalid("--launcher ssh needs -H HOSTFILE");
  cluster.hosts = {{"localhost"}};
  if (has_file) {
    KVTRAIN_ASSIGN(cluster.hosts, ReadHostFile(FLAGS_hostfile));
  }
  for (const Host& host : cluster.hosts) {
    if (launcher == "mpi" && (host.port != 0 || !host.user.empty())) {
      return Invalid(FLAGS_hostfile, " gives ", host.name,
                     " a user or a port, and mpirun takes none");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Cluster>> ReadCluster(const Arguments& arguments) {
  const bool implies_ssh = arguments.Has("hostfile") && !arguments.Has("launcher");
  if (FLAGS_launcher == "local" && !implies_ssh) {
    for (const char* flag :
         {"hostfile", "launcher_arg", "sync_dst_dir", "remote_kvtrain", "advertise"}) {
      if (arguments.Has(flag)) return Invalid(Spelled(flag), " needs --launcher ssh, slurm or mpi");
    }
    return std::nullopt;
  }
  Cluster cluster{.arguments = arguments.All("launcher_arg"),
                  .program = OwnProgram(),
                  .folder = fs::current_path(),
                  .advertise = FLAGS_advertise};
  KVTRAIN_TRY(ReadHosts(implies_ssh ? "ssh" : FLAGS_launcher, cluster));
  if (const auto given = HostPort::Parse(FLAGS_advertise);
      given.ok() && given->ToString() == FLAGS_advertise) {
    return Invalid("the launcher chooses the port, so give --advertise only a host");
  }
  if (arguments.Has("sync_dst_dir")) {
    if (!fs::path(FLAGS_sync_dst_dir).is_absolute()) {
      return Invalid("--sync-dst-dir takes an absolute path, not ", Quoted(FLAGS_sync_dst_dir));
    }
    const fs::path program = fs::path(cluster.program).lexically_relative(cluster.folder);
    if (*program.begin() != "..") cluster.program = FLAGS_sync_dst_dir / program;
    cluster.folder = FLAGS_sync_dst_dir;
    cluster.copies_folder = true;
  }
  if (arguments.Has("remote_kvtrain")) cluster.program = FLAGS_remote_kvtrain;
  return cluster;
}

absl::Status RunLaunch(const Arguments& arguments) {
  KVTRAIN_ASSIGN(const std::optional<Cluster> cluster, ReadCluster(arguments));
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  if (!settings.num_workers) return Invalid("-n is needed: the number of workers");
  if (arguments.positionals.empty()) return Invalid("the workers' command is needed, after --");

  KVTRAIN_ASSIGN(LaunchOptions options, ReadLaunchOptions(arguments, settings, cluster));
  options.command = arguments.positionals;
  KVTRAIN_TRY(AddVariables(arguments, "env", options.scheduler_environment));
  options.worker_environment = options.server_environment = options.scheduler_environment;
  KVTRAIN_TRY(AddVariables(arguments, "env_worker", options.worker_environment));
  KVTRAIN_TRY(AddVariables(arguments, "env_server", options.server_environment));
  return Launch(options);
}

}  // namespace

Command LaunchCommand() {
  return {"launch",
          "Starts a scheduler and servers, and a command as each worker.",
          "-n N [-s M] [--launcher NAME] [-H HOSTFILE] [FLAGS] -- COMMAND...",
          WithLauncherFlags({"workers", "servers", "launcher", "hostfile", "launcher_arg",
                             "sync_dst_dir", "remote_kvtrain", "advertise", "insecure", "env",
                             "env_worker", "env_server"}),
          Command::Positionals::kCommandLine,
          RunLaunch};
}

Command AgentCommand() {
  return {"agent",
          "Runs one process for a launcher on another host; not for use by hand.",
          "--protocol N",
          {"protocol"},
          Command::Positionals::kNone,
          [](const Arguments& /*arguments*/) { return RunAgent(FLAGS_protocol); }};
}

}  // namespace kvtrain

#include <cstdlib>

#include "kvstore/base/status.h"
#include "tools/cli/job_flags.h"
#include "tools/cli/server_flags.h"
#include "tools/commands/commands.h"
#include "tools/launch/local_launcher.h"

DEFINE_string(launcher, "local", "NAME: where processes start: local, on this host");
DEFINE_string(env, "", "NAME[=VALUE]: a variable for every process; may be repeated");
DEFINE_string(env_worker, "", "NAME[=VALUE]: a variable for the workers");
DEFINE_string(env_server, "", "NAME[=VALUE]: a variable for the servers");

namespace kvtrain {
namespace {

absl::Status AddVariables(const Arguments& arguments, const std::string& flag,
                          LaunchOptions::Variables& variables) {
  for (const std::string& entry : arguments.All(flag)) {
    const size_t equals = entry.find('=');
    const std::string name = entry.substr(0, equals);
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

absl::Status RunLaunch(const Arguments& arguments) {
  if (FLAGS_launcher != "local") {
    return Invalid("unknown launcher ", Quoted(FLAGS_launcher), "; use local");
  }
  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  if (!settings.num_workers) return Invalid("-n is needed: the number of workers");
  if (arguments.words.empty()) return Invalid("the workers' command is needed, after --");

  LaunchOptions options{
      .command = arguments.words, .job_dir = settings.job_dir, .timeout = settings.timeout};
  KVTRAIN_ASSIGN(options.shape, ReadJobShape(settings));
  KVTRAIN_ASSIGN(const ServerLimits limits, ReadServerLimits(arguments, options.shape.servers));
  options.server_flags = AsFlags(limits);
  KVTRAIN_TRY(AddVariables(arguments, "env", options.scheduler_environment));
  options.worker_environment = options.server_environment = options.scheduler_environment;
  KVTRAIN_TRY(AddVariables(arguments, "env_worker", options.worker_environment));
  KVTRAIN_TRY(AddVariables(arguments, "env_server", options.server_environment));
  return LaunchLocally(options);
}

}  // namespace

Command LaunchCommand() {
  return {"launch",
          "Starts a scheduler and servers, and a command as each worker.",
          "-n N [-s M] [FLAGS] -- COMMAND...",
          WithLauncherFlags({"workers", "servers", "launcher", "env", "env_worker", "env_server"}),
          Command::Words::kCommandLine,
          RunLaunch};
}

}  // namespace kvtrain

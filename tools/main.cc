#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/commands/sigterm_grace.h"

namespace kvtrain {
namespace {

std::string Overview(const std::vector<Command>& commands) {
  std::string text = "usage: kvtrain COMMAND [FLAGS]\n\n";
  for (const Command& command : commands) {
    absl::StrAppendFormat(&text, "  %-10s %s\n", command.name, command.summary);
  }
  return text + "\n`kvtrain COMMAND --help` lists a command's flags.";
}

// A job goes on when nobody reads its output any more. Unlike SIG_IGN, a handler does not pass to
// the programs that it starts.
void SurviveClosedPipes() {
  std::signal(SIGPIPE, [](int /*signal*/) {});
}

// Otherwise the next file to be opened would take a closed stream's number, and get its output.
void FillClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

// ps-lite's launchers give every role the workers' command.
absl::Status Run(const Command& command, const Arguments& arguments) {
  for (const char* runs_on : {"train", "launch", "scheduler", "server", "serve"}) {
    if (arguments.command == runs_on) SurviveClosedPipes();
  }
  if (arguments.command == "train" || arguments.command == "bench") {
    KVTRAIN_ASSIGN(const PsLiteVariables ps_lite, ReadPsLiteVariables());
    if (ps_lite.role == "scheduler") return SchedulerCommand().run(arguments);
    if (ps_lite.role == "server") return ServerCommand().run(arguments);
  }
  return command.run(arguments);
}

absl::Status Dispatch(std::span<const std::string> args) {
  const std::vector<Command> commands = {
      TrainCommand(),     PredictCommand(),  EvaluateCommand(), ServeCommand(), LaunchCommand(),
      SchedulerCommand(), ServerCommand(),   StatusCommand(),   ScaleCommand(), CheckpointCommand(),
      BenchCommand(),     DiagnoseCommand(), AgentCommand()};
  if (args.empty()) return Invalid("no command was given\n", Overview(commands));
  const std::string& name = args.front();
  if (name == "--help" || name == "-h" || name == "help" || name == "--version") {
    PrintLine(name == "--version" ? "kvtrain " KVTRAIN_VERSION : Overview(commands));
    return absl::OkStatus();
  }
  for (const Command& command : commands) {
    if (name != command.name) continue;
    KVTRAIN_ASSIGN(const Arguments arguments, ParseArguments(command, args.subspan(1)));
    if (!arguments.wants_help) return Run(command, arguments);
    absl::PrintF("%s", HelpFor(command));
    return absl::OkStatus();
  }
  return Invalid("unknown command ", Quoted(name), "; see `kvtrain --help`");
}

// ZeroMQ allocates every frame that it receives. By default glibc hands such blocks straight back
// to the kernel, and each one then costs its page faults again.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

}  // namespace
}  // namespace kvtrain

int main(int argc, char** argv) {
  kvtrain::FillClosedStreams();
  kvtrain::KeepFreedMemory();
  absl::Status status;
  try {
    status = kvtrain::Dispatch(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (!status.ok()) kvtrain::PrintError(status);
  kvtrain::RaiseDeferredSignal();
  return kvtrain::ExitStatusOf(status);
}

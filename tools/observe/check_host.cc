#include <google/protobuf/stubs/common.h>
#include <sodium.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <zmq.h>

#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "kvstore/transport/address.h"
#include "kvstore/wire/limits.h"
#include "tools/observe/checks.h"
#include "tools/process/cores.h"
#include "tools/process/process_group.h"
#include "tools/process/run_command.h"

namespace kvtrain {
namespace {

using Level = CheckResult::Level;

CheckResult Versions() {
  int major = 0;
  int minor = 0;
  int patch = 0;
  zmq_version(&major, &minor, &patch);
  const std::string text = absl::StrFormat(
      "ZeroMQ %d.%d.%d, libsodium %s, Protocol Buffers %s", major, minor, patch,
      sodium_version_string(), google::protobuf::internal::VersionString(GOOGLE_PROTOBUF_VERSION));
  if (zmq_has("curve") != 0) return {Level::kOk, "libraries", text};
  return {Level::kProblem, "libraries", text + "; this ZeroMQ cannot encrypt",
          "install a libzmq that was built with libsodium"};
}

CheckResult Processor() {
  utsname system{};
  uname(&system);
  std::string model = system.machine;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (!line.starts_with("model name")) continue;
    absl::StrAppend(&model, ",", line.substr(line.find(':') + 1));
    break;
  }
  const double memory =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(getpagesize());
  return {
      Level::kOk, "CPU",
      absl::StrFormat("%s; %d of %d cores usable; %.1f GB of memory; Linux %s", model,
                      UsableCores(), sysconf(_SC_NPROCESSORS_ONLN), memory / 1e9, system.release)};
}

CheckResult OpenFiles() {
  // Beside its connections, a process has a few dozen files open, and a launcher four for a child.
  constexpr rlim_t kEnoughForSmallJobs = 256;
  constexpr rlim_t kEnoughForLargeJobs = 4096;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const std::string text = absl::StrCat("at most ", limit.rlim_cur);
  if (limit.rlim_cur >= kEnoughForLargeJobs) return {Level::kOk, "open files", text};
  return {limit.rlim_cur < kEnoughForSmallJobs ? Level::kProblem : Level::kNote, "open files", text,
          "a launcher needs 4 for each process; raise the limit with `ulimit -n 65536`"};
}

CheckResult OwnName() {
  const std::string name = HostName();
  const absl::StatusOr<std::string> address = ResolveHost(name);
  if (address.ok() && !IsLoopback(*address))
    return {Level::kOk, "host name", name + " is " + *address};
  return {Level::kNote, "host name",
          address.ok() ? name + " is the loopback address " + *address
                       : std::string(address.status().message()),
          "if other hosts cannot reach this one by that name, use --bind auto or --advertise"};
}

// The import runs in a process of its own, since a broken extension module may crash.
CheckResult PythonPackage() {
  constexpr const char* kScript =
      "import importlib.util as u, sys\n"
      "if u.find_spec('kvtrain'): import kvtrain; print(kvtrain.__version__, sys.executable)";
  const auto lines = RunCommand({"python3", "-c", kScript}, std::chrono::seconds(60));
  const char* install = "run `pip install --force-reinstall .` in kvtrain's source folder";
  if (absl::IsInvalidArgument(lines.status()) || (lines.ok() && lines->empty())) {
    return {Level::kNote, "Python", "no python3 with the kvtrain package is on the PATH",
            "only Python workers need it: `pip install .` in kvtrain's source folder"};
  }
  if (!lines.ok()) {
    const std::string error(lines.status().message());
    return {Level::kProblem, "Python",
            absl::StrCat("`import kvtrain` fails: ",
                         absl::StripAsciiWhitespace(error.substr(error.rfind('\n') + 1))),
            install};
  }
  const bool same = lines->back().starts_with(KVTRAIN_VERSION " ");
  return {same ? Level::kOk : Level::kProblem, "Python",
          "package " + lines->back() + (same ? "" : ", which is not this command's version"),
          same ? "" : install};
}

}  // namespace

std::vector<CheckResult> CheckHost() {
  const CheckResult own{
      Level::kOk, "kvtrain",
      absl::StrCat(KVTRAIN_VERSION ", protocol ", kProtocolVersion, ", ", OwnProgram())};
  return {own, Versions(), PythonPackage(), Processor(), OpenFiles(), OwnName()};
}

}  // namespace kvtrain

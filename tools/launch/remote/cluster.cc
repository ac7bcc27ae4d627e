#include "tools/launch/remote/cluster.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kvstore/base/shell_quoted.h"
#include "kvstore/base/status.h"
#include "kvstore/transport/address.h"
#include "kvstore/wire/limits.h"
#include "tools/cli/console.h"
#include "tools/process/run_command.h"

namespace kvtrain {
namespace {

// By default sshd drops connections when 10 have yet to log in.
constexpr int kMaxStartsOnOneHost = 6;

bool IsName(const std::string& text) {
  return !text.empty() && text.front() != '-' && std::all_of(text.begin(), text.end(), [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_' || c == ':';
  });
}

absl::StatusOr<Host> ParseHost(const std::string& line) {
  const size_t at = line.find('@');
  Host host{.name = line.substr(at + 1), .user = at == std::string::npos ? "" : line.substr(0, at)};
  bool valid = at == std::string::npos || IsName(host.user);
  // An IPv6 address has several colons, and needs brackets to take a port.
  if (host.name.starts_with('[') || std::count(host.name.begin(), host.name.end(), ':') == 1) {
    const absl::StatusOr<HostPort> address = HostPort::Parse(host.name);
    valid &= address.ok();
    if (valid) host = {address->host, host.user, address->port};
  }
  if (valid && IsName(host.name)) return host;
  return Invalid(Quoted(line), " is not [USER@]HOST[:PORT]");
}

// srun has --overlap and --whole since 20.11. Until 22.05, overlapping steps share only CPUs.
absl::Status CheckSlurmVersion() {
  KVTRAIN_ASSIGN(const std::vector<std::string> lines,
                 RunCommand({"scontrol", "--version"}, std::chrono::minutes(1)));
  // As in "slurm-wlm 22.05.8". A version of another form is given the benefit of the doubt.
  const std::string text = lines.empty() ? "" : lines.back().substr(lines.back().find(' ') + 1);
  const std::vector<std::string> parts = absl::StrSplit(text, '.');
  std::pair<int, int> version;
  if (parts.size() < 2 || !absl::SimpleAtoi(parts[0], &version.first) ||
      !absl::SimpleAtoi(parts[1], &version.second)) {
    return absl::OkStatus();
  }
  if (version < std::pair(20, 11)) {
    return Invalid("--launcher slurm needs `srun --overlap`, which Slurm ", text,
                   " lacks; use Slurm 22.05 or later, or --launcher ssh");
  }
  if (version < std::pair(22, 5)) {
    PrintWarning(absl::StrCat("the steps of Slurm ", text,
                              " cannot share a node's memory or GPUs; if processes do not start, "
                              "use Slurm 22.05 or later, or --launcher ssh"));
  }
  return absl::OkStatus();
}

}  // namespace

size_t Cluster::HostIndex(proto::Role role, int rank, int workers) const {
  if (role == proto::ROLE_SERVER) return rank % hosts.size();
  return rank * std::min<size_t>(hosts.size(), workers) / workers;
}

std::vector<std::string> Cluster::SshCommand(const Host& host) const {
  // ssh keeps the first value that it is given for an option, so the user's come first.
  std::vector<std::string> command = {"ssh"};
  if (kind == Kind::kSsh) command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), {"-T", "-oBatchMode=yes", "-oServerAliveInterval=20"});
  if (host.port != 0) command.push_back(absl::StrCat("-p", host.port));
  return command;
}

std::vector<std::string> Cluster::AgentCommand(const Host& host) const {
  const std::string protocol = absl::StrCat("--protocol=", kProtocolVersion);
  std::vector<std::string> command;
  switch (kind) {
    case Kind::kSsh:
      command = SshCommand(host);
      command.insert(command.end(),
                     {host.Login(), "exec " + ShellQuoted(program) + " agent " + protocol});
      return command;
    case Kind::kSlurm:
      command = {"srun",    "--nodes=1",       "--ntasks=1", "--nodelist=" + host.name, "--overlap",
                 "--whole", "--cpu-bind=none", "--mpi=none", "--job-name=kvtrain"};
      break;
    case Kind::kMpi:
      command = {"mpirun", "-n", "1", "-host", host.name, "--bind-to", "none"};
      break;
  }
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.insert(command.end(), {program, "agent", protocol});
  return command;
}

bool Cluster::MustDelayStart(int starting_on_its_host, int starting_anywhere) const {
  // Open MPI's launchers race to make one temporary folder.
  if (kind == Kind::kMpi) return starting_anywhere > 0;
  return starting_on_its_host >= kMaxStartsOnOneHost;
}

std::string Cluster::OwnAddress() const {
  bool all_here = true;
  for (const Host& host : hosts) {
    const absl::StatusOr<std::string> own = AddressTowards(host.name);
    if (own.ok() && !IsLoopback(*own)) return *own;
    all_here &= own.ok();
  }
  // Only ssh knows what its aliases stand for.
  return all_here ? "127.0.0.1" : HostName();
}

absl::StatusOr<std::vector<Host>> ReadHostFile(const std::string& path) {
  std::ifstream file(path);
  if (!file) return Invalid("cannot read ", path, ": ", std::strerror(errno));
  std::vector<Host> hosts;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    if (++number == 1) line = std::string(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    line.resize(std::min(line.size(), line.find('#')));
    absl::StripAsciiWhitespace(&line);
    if (line.empty()) continue;
    const absl::StatusOr<Host> host = ParseHost(line);
    KVTRAIN_TRY(Within(absl::StrCat(path, ":", number), host.status()));
    hosts.push_back(*host);
  }
  if (hosts.empty()) return Invalid(path, " names no host");
  return hosts;
}

absl::StatusOr<std::vector<Host>> SlurmHosts() {
  const char* nodes = std::getenv("SLURM_JOB_NODELIST");
  if (nodes == nullptr) {
    return Invalid("--launcher slurm runs inside an allocation; start it with sbatch or salloc");
  }
  KVTRAIN_TRY(CheckSlurmVersion());
  KVTRAIN_ASSIGN(const std::vector<std::string> names,
                 RunCommand({"scontrol", "show", "hostnames", nodes}, std::chrono::minutes(1)));
  std::vector<Host> hosts(names.size());
  for (size_t i = 0; i < names.size(); ++i) hosts[i].name = names[i];
  if (hosts.empty()) return Invalid("SLURM_JOB_NODELIST names no host");
  return hosts;
}

}  // namespace kvtrain

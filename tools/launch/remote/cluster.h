// Other hosts, and the command that starts a program on one of them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace kvtrain {

struct Host {
  // USER@HOST, or just the host if the host file names no user.
  std::string Login() const { return user.empty() ? name : user + "@" + name; }

  std::string name;
  std::string user;
  // The port of the host's ssh server; 0 leaves that to ssh.
  int port = 0;
};

struct Cluster {
  enum class Kind : uint8_t { kSsh, kSlurm, kMpi };

  // Workers fill the hosts in blocks, so that neighbouring ranks share one. Servers go round-robin,
  // so that a partition's copies are on different hosts.
  size_t HostIndex(proto::Role role, int rank, int workers) const;

  // The command that runs `kvtrain agent` on the host, joined to this one's standard streams.
  std::vector<std::string> AgentCommand(const Host& host) const;
  // The ssh command without its last two arguments: the host, and the remote command.
  std::vector<std::string> SshCommand(const Host& host) const;
  // Whether another process must wait to start, given how many are starting now.
  bool MustDelayStart(int starting_on_its_host, int starting_anywhere) const;

  // The address of this host that the others can reach.
  std::string OwnAddress() const;

  Kind kind = Kind::kSsh;
  std::vector<Host> hosts;
  // Extra arguments for ssh, srun or mpirun.
  std::vector<std::string> arguments;
  // Where kvtrain is, and where processes run, on the hosts.
  std::string program;
  std::string folder;
  // `folder` is first filled from this process's working folder.
  bool copies_folder = false;
  // The name by which the hosts reach this one, from --advertise.
  std::string advertise;
};

// One [USER@]HOST[:PORT] a line, and comments after #.
absl::StatusOr<std::vector<Host>> ReadHostFile(const std::string& path);

// The nodes of the Slurm allocation that this process is in. An error if Slurm is too old.
absl::StatusOr<std::vector<Host>> SlurmHosts();

}  // namespace kvtrain

// Other hosts, and the command that starts a program on one of them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace kvtrain {

struct Host {
  // With the user, if the host file names one.
  std::string Login() const { return user.empty() ? name : user + "@" + name; }

  std::string name;
  std::string user;
  // Of its ssh server; 0 leaves that to ssh.
  int port = 0;
};

struct Cluster {
  enum class Kind : uint8_t { kSsh, kSlurm, kMpi };

  // Workers fill the hosts in blocks, so that neighbours in rank share one. Servers are dealt out
  // in turn, so that copies lie apart.
  size_t HostIndex(proto::Role role, int rank, int workers) const;

  // The command that runs `kvtrain agent` on the host, joined to this one's standard streams.
  std::vector<std::string> AgentCommand(const Host& host) const;
  // Without the host and what it runs.
  std::vector<std::string> SshCommand(const Host& host) const;
  // Whether one more start must wait until these have been made.
  bool IsCrowded(int starting_on_its_host, int starting_anywhere) const;

  // The address of this host that the others can reach.
  std::string OwnAddress() const;

  Kind kind = Kind::kSsh;
  std::vector<Host> hosts;
  // For ssh, srun or mpirun.
  std::vector<std::string> arguments;
  // Where kvtrain is, and where processes run, on the hosts.
  std::string program;
  std::string folder;
  // `folder` is first filled from this process's working folder.
  bool copies_folder = false;
  // What the hosts dial to reach this one, if the user has said.
  std::string advertise;
};

// One [USER@]HOST[:PORT] a line, and comments after #.
absl::StatusOr<std::vector<Host>> ReadHostFile(const std::string& path);

// The nodes of the Slurm allocation that this process is in.
absl::StatusOr<std::vector<Host>> SlurmHosts();

}  // namespace kvtrain

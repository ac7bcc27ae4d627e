// Addresses are "host:port", "[ipv6]:port", or "inproc://name" for roles that share a process.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kvtrain {

struct HostPort {
  static absl::StatusOr<HostPort> Parse(const std::string& address);
  std::string ToString() const;

  std::string host;
  int port = 0;
};

bool IsInProcess(const std::string& address);

// The address that others should dial to reach `bound`. `advertise` is empty, a host, or a host and
// port.
std::string Advertised(const std::string& bound, const std::string& advertise);

// The numeric form of a host's name. IPv4 is preferred.
absl::StatusOr<std::string> ResolveHost(const std::string& host);

// These two take numeric hosts.
bool IsLoopback(const std::string& host);
bool IsWildcard(const std::string& host);

std::string HostName();

// The numeric address from which this host would reach `host`. Nothing is sent.
absl::StatusOr<std::string> AddressTowards(const std::string& host);

// The IPv4 address of a network interface, such as "eth0".
absl::StatusOr<std::string> AddressOfInterface(const std::string& name);

// A TCP port that nobody is using at the moment.
int FreePort();

}  // namespace kvtrain

#include "kvstore/transport/address.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<AddressList> LookUp(const std::string& host, const char* port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port, &hints, &found); error != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", Quoted(host), ": ", gai_strerror(error)));
  }
  return AddressList(found, freeaddrinfo);
}

const addrinfo& PreferIpv4(const AddressList& list) {
  const addrinfo* best = list.get();
  while (best != nullptr && best->ai_family != AF_INET) best = best->ai_next;
  return best == nullptr ? *list : *best;
}

std::string NumericHost(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace

absl::StatusOr<HostPort> HostPort::Parse(const std::string& address) {
  const size_t colon = address.rfind(':');
  HostPort parsed;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &parsed.port) || parsed.port < 0 ||
      parsed.port > 65535) {
    return Invalid("the address ", Quoted(address), " is not HOST:PORT");
  }
  parsed.host = std::string(
      absl::StripSuffix(absl::StripPrefix(absl::string_view(address).substr(0, colon), "["), "]"));
  return parsed;
}

std::string HostPort::ToString() const {
  if (absl::StrContains(host, ':')) return absl::StrCat("[", host, "]:", port);
  return absl::StrCat(host, ":", port);
}

bool IsInProcess(const std::string& address) { return absl::StartsWith(address, "inproc://"); }

std::string Advertised(const std::string& bound, const std::string& advertise) {
  const absl::StatusOr<HostPort> listening = HostPort::Parse(bound);
  if (advertise.empty() || !listening.ok()) return bound;
  const absl::StatusOr<HostPort> given = HostPort::Parse(advertise);
  // A bare IPv6 address only seems to end in a port.
  if (given.ok() && given->ToString() == advertise) return advertise;
  return HostPort{advertise, listening->port}.ToString();
}

absl::StatusOr<std::string> ResolveHost(const std::string& host) {
  KVTRAIN_ASSIGN(const AddressList found, LookUp(host, nullptr));
  const addrinfo& best = PreferIpv4(found);
  return NumericHost(best.ai_addr, best.ai_addrlen);
}

bool IsLoopback(const std::string& host) { return absl::StartsWith(host, "127.") || host == "::1"; }

bool IsWildcard(const std::string& host) { return host == "0.0.0.0" || host == "::"; }

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

absl::StatusOr<std::string> AddressTowards(const std::string& host) {
  KVTRAIN_ASSIGN(const AddressList found, LookUp(host, "9"));
  const addrinfo& peer = PreferIpv4(found);
  // Connecting a datagram socket only chooses its route.
  const int fd = socket(peer.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup closer = [fd] { close(fd); };
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof(storage);
  if (connect(fd, peer.ai_addr, peer.ai_addrlen) != 0 || getsockname(fd, own, &length) != 0) {
    return absl::UnavailableError(
        absl::StrCat("there is no route to ", Quoted(host), ": ", std::strerror(errno)));
  }
  return NumericHost(own, length);
}

absl::StatusOr<std::string> AddressOfInterface(const std::string& name) {
  ifaddrs* all = nullptr;
  getifaddrs(&all);
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(all, freeifaddrs);
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    if (each->ifa_name == name && each->ifa_addr != nullptr &&
        each->ifa_addr->sa_family == AF_INET) {
      return NumericHost(each->ifa_addr, sizeof(sockaddr_in));
    }
  }
  return Invalid("this host has no interface ", Quoted(name), " with an IPv4 address");
}

int FreePort() {
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup closer = [fd] { close(fd); };
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  if (bind(fd, generic, length) != 0 || getsockname(fd, generic, &length) != 0) return 0;
  return ntohs(address.sin_port);
}

}  // namespace kvtrain

#include "kvstore/net/address.h"

#include <netdb.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"

namespace kvtrain {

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
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", Quoted(host), ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const addrinfo* best = found;
  while (best != nullptr && best->ai_family != AF_INET) best = best->ai_next;
  if (best == nullptr) best = found;
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(best->ai_addr, best->ai_addrlen, text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  return std::string(text.data());
}

bool IsLoopback(const std::string& host) { return absl::StartsWith(host, "127.") || host == "::1"; }

bool IsWildcard(const std::string& host) { return host == "0.0.0.0" || host == "::"; }

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace kvtrain

#include "kvstore/job/environment.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "kvstore/job/private_secret.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/network.h"

namespace kvtrain {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Leaves `count` alone if the variable is unset.
absl::Status ReadCount(const char* name, int minimum, std::optional<int>& count) {
  const std::string text = Variable(name);
  if (text.empty()) return absl::OkStatus();
  int value = 0;
  if (!absl::SimpleAtoi(text, &value) || value < minimum) {
    return Invalid(name, " must be a whole number from ", minimum, " up, not ", Quoted(text));
  }
  count = value;
  return absl::OkStatus();
}

absl::Status ReadSwitch(const char* name, bool& on) {
  const std::string text = Variable(name);
  if (text.empty() || absl::SimpleAtob(text, &on)) return absl::OkStatus();
  return Invalid(name, " must be 1 or 0, not ", Quoted(text));
}

absl::StatusOr<std::string> ReadSecret() {
  std::string secret(absl::StripAsciiWhitespace(Variable("KVTRAIN_SECRET")));
  const std::string file = Variable("KVTRAIN_SECRET_FILE");
  if (file.empty()) return secret;
  if (!secret.empty()) return Invalid("set KVTRAIN_SECRET or KVTRAIN_SECRET_FILE, but not both");
  absl::StatusOr<std::string> stored = ReadSecretFile(file);
  KVTRAIN_TRY(Within("KVTRAIN_SECRET_FILE", stored.status()));
  return stored;
}

absl::Status ApplyPsLiteVariables(Environment& environment) {
  KVTRAIN_ASSIGN(const PsLiteVariables ps_lite, ReadPsLiteVariables());
  if (ps_lite.names_scheduler) {
    std::optional<int> port;
    KVTRAIN_TRY(ReadCount("DMLC_PS_ROOT_PORT", 1, port));
    if (!port) return Invalid("DMLC_PS_ROOT_URI is set, but DMLC_PS_ROOT_PORT is not");
    environment.scheduler = HostPort{Variable("DMLC_PS_ROOT_URI"), *port}.ToString();
  }
  if (!environment.rank && ps_lite.role != "server" && ps_lite.role != "scheduler") {
    KVTRAIN_TRY(ReadCount("DMLC_WORKER_ID", 0, environment.rank));
  }
  if (!environment.num_workers) {
    KVTRAIN_TRY(ReadCount("DMLC_NUM_WORKER", 1, environment.num_workers));
  }
  if (!environment.num_servers) {
    KVTRAIN_TRY(ReadCount("DMLC_NUM_SERVER", 1, environment.num_servers));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadSecretFile(const std::string& path) {
  constexpr size_t kMaxSecretBytes = 4096;
  std::ifstream file(path);
  std::string secret(kMaxSecretBytes + 1, 0);
  file.read(secret.data(), std::ssize(secret));
  if (!file && !file.eof()) return Invalid("cannot read ", path, ": ", std::strerror(errno));
  if (file) return Invalid(path, " is longer than a secret's ", kMaxSecretBytes, " bytes");
  secret.resize(file.gcount());
  absl::StripAsciiWhitespace(&secret);
  if (secret.empty()) return Invalid(path, " is empty");
  // A launcher passes the secret on in an environment variable, which cannot hold a zero byte.
  return secret.find('\0') == std::string::npos ? secret : absl::BytesToHexString(secret);
}

absl::StatusOr<Credentials> FindCredentials(const Environment& environment) {
  Credentials credentials{environment.secret, environment.same_host, environment.shares_memory};
  if (!credentials.secret.empty() || environment.insecure) return credentials;
  KVTRAIN_ASSIGN(credentials.secret, PrivateSecret());
  credentials.is_private = true;
  return credentials;
}

absl::StatusOr<PsLiteVariables> ReadPsLiteVariables() {
  PsLiteVariables ps_lite{.role = Variable("DMLC_ROLE"),
                          .names_scheduler = Variable("KVTRAIN_SCHEDULER").empty() &&
                                             !Variable("DMLC_PS_ROOT_URI").empty(),
                          .host = Variable("DMLC_NODE_HOST"),
                          .interface = Variable("DMLC_INTERFACE")};
  for (const char* role : {"", "worker", "server", "scheduler"}) {
    if (ps_lite.role == role) return ps_lite;
  }
  return Invalid("DMLC_ROLE must be worker, server or scheduler, not ", Quoted(ps_lite.role));
}

absl::StatusOr<bool> TransportSharesMemory(const std::string& name, const std::string& source) {
  if (name == "auto" || name == "tcp") return name == "auto";
  return Invalid(source, ": unknown transport ", Quoted(name), "; use auto or tcp");
}

absl::StatusOr<Duration> TimeoutFromSeconds(double seconds, const std::string& source) {
  if (!(seconds >= 0.1 && seconds <= 1e7)) {
    return Invalid(source, " must be between 0.1 and 10000000 seconds, not ", seconds);
  }
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

absl::StatusOr<Environment> ReadEnvironment() {
  Environment environment;
  environment.scheduler = Variable("KVTRAIN_SCHEDULER");
  environment.job_dir = Variable("KVTRAIN_JOB_DIR");
  KVTRAIN_TRY(ReadCount("KVTRAIN_RANK", 0, environment.rank));
  KVTRAIN_TRY(ReadCount("KVTRAIN_NUM_WORKERS", 1, environment.num_workers));
  KVTRAIN_TRY(ReadCount("KVTRAIN_NUM_SERVERS", 1, environment.num_servers));
  KVTRAIN_TRY(ReadCount("LOCAL_WORLD_SIZE", 1, environment.local_workers));

  if (const std::string text = Variable("KVTRAIN_TIMEOUT"); !text.empty()) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds)) {
      return Invalid("KVTRAIN_TIMEOUT must be a number of seconds, not ", Quoted(text));
    }
    KVTRAIN_ASSIGN(environment.timeout, TimeoutFromSeconds(seconds, "KVTRAIN_TIMEOUT"));
  }
  if (const std::string name = Variable("KVTRAIN_TRANSPORT"); !name.empty()) {
    KVTRAIN_ASSIGN(environment.shares_memory, TransportSharesMemory(name, "KVTRAIN_TRANSPORT"));
  }
  KVTRAIN_TRY(ReadSwitch("KVTRAIN_INSECURE", environment.insecure));
  KVTRAIN_TRY(ReadSwitch("KVTRAIN_SAME_HOST", environment.same_host));
  KVTRAIN_ASSIGN(environment.secret, ReadSecret());
  KVTRAIN_TRY(ApplyPsLiteVariables(environment));
  environment.resume = Variable("KVTRAIN_RESUME") == "1";
  if (uint64_t id = 0; absl::SimpleAtoi(Variable("KVTRAIN_JOB_ID"), &id)) environment.job_id = id;
  return environment;
}

absl::StatusOr<std::optional<TorchrunVariables>> ReadTorchrunVariables() {
  std::optional<int> rank;
  std::optional<int> world_size;
  KVTRAIN_TRY(ReadCount("RANK", 0, rank));
  KVTRAIN_TRY(ReadCount("WORLD_SIZE", 1, world_size));
  if (!rank || !world_size) return std::nullopt;
  return TorchrunVariables{*rank, *world_size};
}

}  // namespace kvtrain

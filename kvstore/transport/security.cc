#include "kvstore/transport/security.h"

#include <sodium.h>

#include <cerrno>
#include <iterator>
#include <vector>
#include <zmq_addon.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace kvtrain {
namespace {

constexpr size_t kKeyBytes = 32;

// The frames of a ZAP request.
enum ZapFrame : uint8_t { kRequestId = 1, kDomain = 2, kCredentials = 6 };

unsigned char* Raw(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

std::string DeriveKey(const std::string& purpose, const std::string& secret) {
  std::string text = absl::StrCat("kvtrain ", purpose, "\n", secret);
  std::string key(kKeyBytes, 0);
  crypto_generichash(Raw(key), key.size(), Raw(text), text.size(), nullptr, 0);
  return key;
}

std::string PublicKeyOf(std::string secret_key) {
  std::string key(kKeyBytes, 0);
  crypto_scalarmult_base(Raw(key), Raw(secret_key));
  return key;
}

bool SameInConstantTime(const zmq::message_t& received, const std::string& expected) {
  return received.size() == expected.size() &&
         sodium_memcmp(received.data(), expected.data(), expected.size()) == 0;
}

}  // namespace

JobKeys::JobKeys(const std::string& secret, Mechanism mechanism)
    : mechanism_(mechanism),
      listener_secret_(DeriveKey("listener", secret)),
      listener_public_(PublicKeyOf(listener_secret_)),
      dialer_secret_(DeriveKey("dialer", secret)),
      dialer_public_(PublicKeyOf(dialer_secret_)),
      password_seed_(DeriveKey("passwords", secret)),
      tls_key_(DeriveKey("tls", secret)) {}

// Between hosts, the port that is dialled may be a proxy's.
std::string JobKeys::DomainOf(int port) const {
  return mechanism_ == Mechanism::kTls ? "tls" : absl::StrCat(port);
}

void JobKeys::SecureListener(zmq::socket_t& socket, int port) const {
  socket.set(zmq::sockopt::zap_domain, DomainOf(port));
  if (mechanism_ != Mechanism::kCurve) return socket.set(zmq::sockopt::plain_server, 1);
  socket.set(zmq::sockopt::curve_server, 1);
  socket.set(zmq::sockopt::curve_secretkey, listener_secret_);
}

void JobKeys::SecureDialer(zmq::socket_t& socket, int port) const {
  if (mechanism_ != Mechanism::kCurve) {
    socket.set(zmq::sockopt::plain_username, "kvtrain");
    socket.set(zmq::sockopt::plain_password, PasswordFor(DomainOf(port)));
    return;
  }
  socket.set(zmq::sockopt::curve_serverkey, listener_public_);
  socket.set(zmq::sockopt::curve_publickey, dialer_public_);
  socket.set(zmq::sockopt::curve_secretkey, dialer_secret_);
}

std::string JobKeys::PasswordFor(const std::string& port) const {
  return absl::BytesToHexString(DeriveKey("port " + port, password_seed_));
}

void JobKeys::ServeZap(zmq::socket_t requests) const {
  try {
    for (std::vector<zmq::message_t> request;; request.clear()) {
      if (!zmq::recv_multipart(requests, std::back_inserter(request))) continue;
      const bool admitted =
          request.size() > kCredentials &&
          SameInConstantTime(request.back(), mechanism_ == Mechanism::kCurve
                                                 ? dialer_public_
                                                 : PasswordFor(request[kDomain].to_string()));
      const std::vector<zmq::const_buffer> reply = {
          zmq::str_buffer("1.0"),
          zmq::buffer(request[kRequestId].data(), request[kRequestId].size()),
          admitted ? zmq::str_buffer("200") : zmq::str_buffer("400"),
          {},
          {},
          {}};
      zmq::send_multipart(requests, reply);
    }
  } catch (const zmq::error_t& error) {
    if (error.num() != ETERM) throw;
  }
}

std::string NewSecret() {
  std::string bytes(kKeyBytes, 0);
  randombytes_buf(bytes.data(), bytes.size());
  return absl::BytesToHexString(bytes);
}

}  // namespace kvtrain

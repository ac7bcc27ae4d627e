// TLS 1.3 under a pre-shared key, by OpenSSL, on bytes that the caller carries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "kvstore/base/bytes.h"

struct bio_method_st;
struct ssl_ctx_st;
struct ssl_st;

namespace kvtrain {

// The key and the settings that sessions share. Thread-safe.
class TlsContext {
 public:
  // RFC 8446 allows AES-GCM about 2^24.5 records under one key.
  static constexpr uint64_t kRecordsPerKey = uint64_t{1} << 22;

  explicit TlsContext(std::string key, uint64_t records_per_key = kRecordsPerKey);
  TlsContext(const TlsContext&) = delete;
  TlsContext& operator=(const TlsContext&) = delete;
  ~TlsContext();

  // False if OpenSSL refuses the settings, in which case every session fails.
  bool ok() const { return ok_; }

 private:
  friend class TlsSession;

  const std::string key_;
  const uint64_t records_per_key_;
  ssl_ctx_st* context_ = nullptr;
  bio_method_st* io_ = nullptr;
  bool ok_ = false;
};

// One end of a session. It belongs to one thread at a time.
class TlsSession {
 public:
  enum class Role : uint8_t { kClient, kServer };

  // `context` must outlive it, and both ends must have the same `identity`. A client starts with
  // its hello as output.
  TlsSession(const TlsContext& context, Role role, std::string identity);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  // Whether the peer has proved that it has the key.
  bool established() const { return established_; }

  // Takes the peer's next records, and returns their plaintext, with which it overwrites them. That
  // is empty for the handshake's. After records that are not the peer's next, it returns nothing,
  // from then on.
  std::optional<Bytes> Decrypt(const Bytes& records);
  // Adds the pieces' records to the output. The session must be established.
  void Encrypt(std::span<const Bytes> pieces);
  // The records to send to the peer.
  Bytes TakeOutput();

 private:
  friend class TlsContext;
  struct Callbacks;

  void Handshake();
  // Notes a failure, unless the call that returned `result` succeeded or only needs more input.
  void Check(int result);

  const TlsContext& context_;
  const std::string identity_;
  ssl_st* ssl_ = nullptr;
  bool established_ = false;
  bool failed_ = false;
  std::span<const std::byte> input_;
  std::string output_;
  // The records written under the current key.
  uint64_t records_ = 0;
};

}  // namespace kvtrain

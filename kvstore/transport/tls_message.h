// Messages in a TLS session, as both ends of a connection have them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvstore/transport/packing.h"
#include "kvstore/transport/tls_session.h"

namespace kvtrain {

// A label is not encrypted, so the handshake authenticates its queue.
inline std::string TlsIdentityOf(uint16_t queue) { return "queue " + std::to_string(queue); }

inline void EncryptMessage(TlsSession& session, const Message& message) {
  // Up to this size, a copy is cheaper than a record of a frame's own.
  constexpr size_t kMaxCopiedBytes = 8 << 10;
  session.Encrypt(Pack(message, kMaxCopiedBytes));
}

// Returns the header and the frames in `records`, or none for the handshake's records. Returns
// nothing unless they hold exactly the peer's next message; the session must then be ended.
inline std::optional<std::vector<Bytes>> DecryptMessage(TlsSession& session, const Bytes& records) {
  const std::optional<Bytes> plaintext = session.Decrypt(records);
  if (!plaintext) return std::nullopt;
  std::vector<Bytes> parts = Unpack({&*plaintext, 1});
  if (parts.empty() && !plaintext->empty()) return std::nullopt;
  return parts;
}

}  // namespace kvtrain

#include "kvstore/transport/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace kvtrain {
namespace {

// A record's header, content type and tag, rounded up.
constexpr size_t kRecordOverheadBytes = 32;

}  // namespace

struct TlsSession::Callbacks {
  static TlsSession& Of(BIO* io) { return *static_cast<TlsSession*>(BIO_get_data(io)); }

  static int Read(BIO* io, char* out, size_t size, size_t* count) {
    std::span<const std::byte>& input = Of(io).input_;
    BIO_clear_retry_flags(io);
    *count = std::min(size, input.size());
    if (*count == 0) {
      BIO_set_retry_read(io);
      return 0;
    }
    std::memcpy(out, input.data(), *count);
    input = input.subspan(*count);
    return 1;
  }

  static int Write(BIO* io, const char* bytes, size_t size, size_t* count) {
    Of(io).output_.append(bytes, size);
    *count = size;
    return 1;
  }

  static long Control(BIO* /*io*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  static unsigned ServerKey(SSL* ssl, const char* identity, unsigned char* key, unsigned room) {
    const TlsSession& session = Of(SSL_get_rbio(ssl));
    const std::string& own = session.context_.key_;
    if (identity == nullptr || identity != session.identity_ || own.size() > room) return 0;
    std::copy(own.begin(), own.end(), key);
    return static_cast<unsigned>(own.size());
  }

  static unsigned ClientKey(SSL* ssl, const char* /*hint*/, char* identity, unsigned identity_room,
                            unsigned char* key, unsigned room) {
    const std::string& own = Of(SSL_get_rbio(ssl)).identity_;
    if (own.size() >= identity_room) return 0;
    std::copy_n(own.c_str(), own.size() + 1, identity);
    return ServerKey(ssl, identity, key, room);
  }
};

TlsContext::TlsContext(std::string key, uint64_t records_per_key)
    : key_(std::move(key)), records_per_key_(records_per_key) {
  // A process may exit while a store's thread still encrypts.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  context_ = SSL_CTX_new(TLS_method());
  io_ = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "kvtrain");
  ok_ = context_ != nullptr && io_ != nullptr &&
        SSL_CTX_set_min_proto_version(context_, TLS1_3_VERSION) == 1 &&
        SSL_CTX_set_ciphersuites(context_, "TLS_AES_128_GCM_SHA256") == 1;
  if (!ok_) return;
  BIO_meth_set_read_ex(io_, TlsSession::Callbacks::Read);
  BIO_meth_set_write_ex(io_, TlsSession::Callbacks::Write);
  BIO_meth_set_ctrl(io_, TlsSession::Callbacks::Control);
  SSL_CTX_set_psk_client_callback(context_, TlsSession::Callbacks::ClientKey);
  SSL_CTX_set_psk_server_callback(context_, TlsSession::Callbacks::ServerKey);
  // Every session has a key exchange of its own, for forward secrecy.
  SSL_CTX_clear_options(context_, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  SSL_CTX_set_num_tickets(context_, 0);
  SSL_CTX_set_session_cache_mode(context_, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context_, SSL_MODE_RELEASE_BUFFERS);
}

TlsContext::~TlsContext() {
  SSL_CTX_free(context_);
  BIO_meth_free(io_);
}

TlsSession::TlsSession(const TlsContext& context, Role role, std::string identity)
    : context_(context),
      identity_(std::move(identity)),
      ssl_(context.ok() ? SSL_new(context.context_) : nullptr) {
  BIO* const io = ssl_ == nullptr ? nullptr : BIO_new(context.io_);
  failed_ = io == nullptr;
  if (failed_) return;
  BIO_set_data(io, this);
  BIO_set_init(io, 1);
  SSL_set_bio(ssl_, io, io);
  if (role == Role::kServer) {
    SSL_set_accept_state(ssl_);
  } else {
    // No certificate is trusted, so only the key authenticates a server.
    SSL_set_verify(ssl_, SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(ssl_);
    Handshake();
  }
}

TlsSession::~TlsSession() { SSL_free(ssl_); }

void TlsSession::Check(int result) {
  if (result != 1 && SSL_get_error(ssl_, result) != SSL_ERROR_WANT_READ) failed_ = true;
}

void TlsSession::Handshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_);
  Check(result);
  // OpenSSL calls a session reused if it is under a pre-shared key.
  if (result == 1 && SSL_session_reused(ssl_) != 1) failed_ = true;
  established_ = result == 1 && !failed_;
}

// OpenSSL copies a record in before it decrypts it, and plaintext is shorter than its records. So
// the plaintext never overtakes the input.
std::optional<Bytes> TlsSession::Decrypt(const Bytes& records) {
  input_ = {records.data(), records.size()};
  if (!failed_ && !established_) Handshake();
  auto* const plaintext = const_cast<std::byte*>(records.data());
  size_t size = 0;
  ERR_clear_error();
  while (established_ && !failed_ && !input_.empty() && size < records.size()) {
    size_t count = 0;
    Check(SSL_read_ex(ssl_, plaintext + size, records.size() - size, &count));
    size += count;
  }
  if (!std::exchange(input_, {}).empty()) failed_ = true;
  if (failed_) return std::nullopt;
  return records.Slice(0, size);
}

void TlsSession::Encrypt(std::span<const Bytes> pieces) {
  if (failed_) return;
  ERR_clear_error();
  if (records_ >= context_.records_per_key_) {
    Check(SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED));
    records_ = 0;
  }
  size_t bytes = 0;
  for (const Bytes& piece : pieces) bytes += piece.size();
  const size_t max_records = bytes / SSL3_RT_MAX_PLAIN_LENGTH + pieces.size();
  records_ += max_records;
  output_.reserve(output_.size() + bytes + (max_records + 1) * kRecordOverheadBytes);
  for (const Bytes& piece : pieces) {
    size_t count = 0;
    if (!failed_) Check(SSL_write_ex(ssl_, piece.data(), piece.size(), &count));
  }
}

Bytes TlsSession::TakeOutput() {
  if (output_.empty()) return {};
  const auto records = std::make_shared<std::string>(std::exchange(output_, {}));
  return {records, records->data(), records->size()};
}

}  // namespace kvtrain

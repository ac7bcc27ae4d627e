#include "kvstore/transport/tls_server.h"

#include <optional>
#include <utility>

#include "kvstore/transport/tls_message.h"

namespace kvtrain {

std::vector<Bytes> TlsServer::Take(const Router::Arrival& arrival) {
  const auto& [route, frames, descriptor] = arrival;
  const std::optional<Label> label = frames.size() == 2 ? Label::Read(frames[0]) : std::nullopt;
  if (!label) return {};
  if (label->kind == Label::Kind::kHello) {
    peers_.erase(std::exchange(routes_[descriptor], route));
    peers_[route] = {
        label->session,
        std::make_unique<TlsSession>(context_, TlsSession::Role::kServer, TlsIdentityOf(queue_))};
  }
  const auto peer = peers_.find(route);
  if (peer != peers_.end() && peer->second.number == label->session) {
    TlsSession& session = *peer->second.session;
    const bool was_established = session.established();
    if (std::optional<std::vector<Bytes>> parts = DecryptMessage(session, frames[1])) {
      // A dialer sends no tensors until the end of the handshake is confirmed.
      const bool confirms = session.established() && !was_established;
      if (confirms) router_.MarkAuthenticated(descriptor);
      if (const Bytes records = session.TakeOutput(); confirms || !records.empty()) {
        SendRecords(route, Label::Kind::kRecords, label->session, records);
      }
      return *std::move(parts);
    }
    peers_.erase(peer);
  }
  SendRecords(route, Label::Kind::kReset, label->session, {});
  return {};
}

void TlsServer::Send(const Route& route, const Message& message) {
  const auto peer = peers_.find(route);
  if (peer == peers_.end() || !peer->second.session->established()) return;
  EncryptMessage(*peer->second.session, message);
  SendRecords(route, Label::Kind::kRecords, peer->second.number,
              peer->second.session->TakeOutput());
}

void TlsServer::SendRecords(const Route& route, Label::Kind kind, uint32_t number,
                            const Bytes& records) {
  router_.Send(route, {queue_, kind, number}, {&records, 1});
}

}  // namespace kvtrain

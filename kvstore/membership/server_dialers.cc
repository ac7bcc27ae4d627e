#include "kvstore/membership/server_dialers.h"

namespace kvtrain {

ServerDialers::ServerDialers(Network& network, const proto::Membership& membership)
    : network_(network), peers_(membership.server_addresses_size()) {
  OnMembership(membership);
}

void ServerDialers::OnMembership(const proto::Membership& membership) {
  for (int server = 0; server < membership.server_addresses_size(); ++server) {
    Peer& peer = peers_[server];
    if (peer.incarnation == membership.server_incarnations(server)) continue;
    peer.incarnation = membership.server_incarnations(server);
    peer.address = membership.server_addresses(server);
    peer.dialer.reset();
  }
}

void ServerDialers::Send(size_t server, const Message& message, bool silent) {
  Peer& peer = peers_[server];
  if (!peer.dialer) peer.dialer.emplace(network_.data, peer.address, /*queue_limit=*/0);
  if (silent) peer.dialer->Refresh();
  peer.dialer->Send(message);
}

bool ServerDialers::SharesMemory(size_t server) const {
  const std::optional<Dialer>& dialer = peers_[server].dialer;
  return dialer && dialer->shares_memory();
}

void ServerDialers::AddPollItems(std::vector<zmq::pollitem_t>& items) {
  for (Peer& peer : peers_) {
    if (peer.dialer) items.push_back(peer.dialer->PollItem());
  }
}

}  // namespace kvtrain

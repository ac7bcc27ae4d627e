#include "kvstore/membership/server_dialers.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "kvstore/transport/address.h"

namespace kvtrain {

ServerDialers::ServerDialers(Network& network, const Assignment& assignment)
    : network_(network), queues_(assignment.queues()), peers_(assignment.servers() * queues_) {
  OnMembership(assignment.membership);
}

void ServerDialers::OnMembership(const proto::Membership& membership) {
  for (size_t link = 0; link < peers_.size(); ++link) {
    Peer& peer = peers_[link];
    const auto server = static_cast<int>(link / queues_);
    if (peer.incarnation == membership.server_incarnations(server)) continue;
    peer.incarnation = membership.server_incarnations(server);
    peer.address = membership.server_addresses(server);
    peer.dialer.reset();
  }
}

// A listener gives a connection to the I/O thread that has fewest, but counts one only once its
// thread has taken it up. Connections that came in one burst would so all get the same thread.
void ServerDialers::Dial(size_t link) {
  constexpr std::chrono::microseconds kGap(1000);
  constexpr std::chrono::microseconds kAllGaps = 64 * kGap;
  Peer& peer = peers_[link];
  peer.dialer.emplace(network_.data, peer.address, /*max_waiting=*/0, link % queues_);
  if (queues_ == 1 || peer.dialer->shares_memory() || IsInProcess(peer.address)) return;
  std::this_thread::sleep_for(std::min(kGap, kAllGaps / std::ssize(peers_)));
}

void ServerDialers::Send(size_t link, const Message& message, bool silent) {
  Peer& peer = peers_[link];
  if (!peer.dialer) Dial(link);
  if (silent) peer.dialer->Refresh();
  peer.dialer->Send(message);
}

bool ServerDialers::SharesMemory(size_t link) const {
  const std::optional<Dialer>& dialer = peers_[link].dialer;
  return dialer && dialer->shares_memory();
}

void ServerDialers::AddPollItems(std::vector<zmq::pollitem_t>& items) {
  for (Peer& peer : peers_) {
    if (peer.dialer) items.push_back(peer.dialer->PollItem());
  }
}

}  // namespace kvtrain

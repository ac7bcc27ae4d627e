#include "tests/sim/auditor.h"

#include <algorithm>

#include "kvstore/membership/copies.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {

void Auditor::OnDecision(const proto::Membership& membership) {
  ASSERT_GE(membership.epoch(), decided_.epoch());
  for (int index = 0; index < membership.placements_size(); ++index) {
    const proto::Placement& placement = membership.placements(index);
    const size_t primary = membership.server_incarnations(static_cast<int>(placement.primary()));
    std::vector<size_t>& earlier = primaries_[index];
    if (!earlier.empty() && earlier.back() != primary) {
      ++tally_[std::ranges::count(membership.server_incarnations(), earlier.back()) > 0 ||
                       decided_.placements(index).handover_since() != 0
                   ? "handovers"
                   : "takeovers"];
      takeovers_.erase({index, primary});
    }
    if (earlier.empty() || earlier.back() != primary) earlier.push_back(primary);
    if (decided_.epoch() > 0 && decided_.placements(index).handover_since() != 0 &&
        !placement.has_backup() && placement.primary() == decided_.placements(index).primary()) {
      ++tally_["handovers cut short"];
    }
    if (decided_.epoch() > 0 && decided_.placements(index).has_learner() &&
        IsBackup(decided_.placements(index).learner(), placement)) {
      ++tally_["rebuilt copies"];
    }
    if (placement.has_learner()) {
      const size_t learner = membership.server_incarnations(static_cast<int>(placement.learner()));
      learners_[{index, learner}] = placement.learner_since();
    }
  }
  decided_ = membership;
  epochs_.insert(membership.epoch());
  CheckAllKept();
}

void Auditor::OnServerMembership(const ServerProcess& server) {
  const ServerCore& core = server.cores().front();
  const proto::Membership& known = core.assignment().membership;
  ASSERT_TRUE(epochs_.contains(known.epoch())) << "an epoch was announced before it was synced";
  for (uint32_t index = 0; index < core.assignment().partitions(); ++index) {
    const Partition* copy = server.Find(index);
    if (copy == nullptr || !copy->is_primary()) continue;
    const auto [takeover, is_new] = takeovers_.try_emplace({index, server.number()});
    for (size_t rank = 0; is_new && rank < core.assignment().workers(); ++rank) {
      takeover->second[copy->IncarnationOf(rank)] = copy->ReceivedFrom(rank);
    }
  }
  CheckAllKept();
}

void Auditor::OnRequests(const Message& message) {
  const proto::RequestBatch& batch = message.header.requests();
  for (const proto::Request& request : batch.requests()) {
    for (const proto::Part& part : request.parts()) {
      uint64_t& sent = sent_[{part.partition(), batch.incarnation()}];
      sent = std::max(sent, part.sequence());
    }
  }
}

void Auditor::OnPartsTaken(const ServerProcess& server, const Message& message) {
  const proto::Header& header = message.header;
  const proto::RequestBatch& batch =
      header.has_replication() ? header.replication().requests() : header.requests();
  for (const proto::Request& request : batch.requests()) {
    for (const proto::Part& part : request.parts()) {
      const Partition* copy = server.Find(part.partition());
      if (copy == nullptr) continue;
      const Stream stream(part.partition(), copy->IncarnationOf(batch.rank()));
      ASSERT_LE(copy->ReceivedFrom(batch.rank()), sent_[stream]) << "a part was taken twice";
    }
  }
}

void Auditor::OnReplies(const ServerProcess& server, size_t worker, const Message& message) {
  const proto::ReplyBatch& batch = message.header.replies();
  for (const proto::Reply& reply : batch.replies()) {
    Acknowledge(server, {reply.partition(), worker}, reply.sequence());
  }
  for (const proto::Receipt::Stream& seen : batch.receipt().streams()) {
    Acknowledge(server, {seen.partition(), worker}, seen.received());
  }
}

bool Auditor::IsInJob(const NodeProcess& node) const {
  const auto& incarnations = node.role() == proto::ROLE_WORKER ? decided_.worker_incarnations()
                                                               : decided_.server_incarnations();
  return incarnations[static_cast<int>(node.rank())] == node.number();
}

std::vector<const ServerProcess*> Auditor::HoldersOf(uint32_t partition) const {
  const auto server = [this](uint32_t rank) {
    return servers_.at(decided_.server_incarnations(static_cast<int>(rank)));
  };
  const proto::Placement& placement = decided_.placements(static_cast<int>(partition));
  if (!placement.has_backup()) return {server(placement.primary())};
  return {server(placement.primary()), server(placement.backup())};
}

uint64_t Auditor::EpochOfRebuild(uint32_t partition) const {
  const auto found = learners_.find({partition, primaries_.at(partition).back()});
  return found == learners_.end() ? 0 : found->second;
}

void Auditor::Acknowledge(const ServerProcess& server, Stream stream, uint64_t sequence) {
  const auto [partition, worker] = stream;
  const std::vector<size_t>& primaries = primaries_[partition];
  const auto own = std::find(primaries.rbegin(), primaries.rend(), server.number());
  ASSERT_TRUE(own != primaries.rend()) << "a server answers that was never the primary";
  if (own != primaries.rbegin()) {
    const auto next = takeovers_.find({partition, own[-1]});
    if (next != takeovers_.end() && next->second.contains(worker)) {
      ASSERT_LE(sequence, next->second[worker])
          << "partition " << partition << " has two primaries";
    }
  }
  uint64_t& acknowledged = acknowledged_[stream];
  if (sequence > acknowledged) CheckKept(stream, acknowledged = sequence);
}

void Auditor::CheckKept(Stream stream, uint64_t sequence) const {
  const auto [partition, worker] = stream;
  const size_t rank = ranks_.at(worker);
  if (sequence == 0 || decided_.worker_incarnations(static_cast<int>(rank)) != worker) return;
  for (const ServerProcess* server : HoldersOf(partition)) {
    if (server->Lags(partition)) continue;
    const Partition* copy = server->Find(partition);
    ASSERT_TRUE(copy != nullptr && copy->IncarnationOf(rank) == worker &&
                copy->ReceivedFrom(rank) >= sequence)
        << "server " << server->rank() << " lacks an acknowledged part of partition " << partition;
  }
}

void Auditor::CheckAllKept() const {
  for (const auto& [stream, sequence] : acknowledged_) CheckKept(stream, sequence);
}

}  // namespace kvtrain::sim

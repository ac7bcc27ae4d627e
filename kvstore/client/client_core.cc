#include "kvstore/client/client_core.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string_view>

#include "kvstore/base/status.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain {
namespace {

using proto::Request;

std::vector<size_t> LinksToPrimaries(const Assignment& assignment) {
  std::vector<size_t> links(assignment.partitions());
  for (size_t partition = 0; partition < links.size(); ++partition) {
    links[partition] = assignment.LinkTo(assignment.PlacementOf(partition).primary(),
                                         assignment.QueueOf(partition));
  }
  return links;
}

}  // namespace

ClientCore::ClientCore(const Assignment& assignment, size_t byte_budget, Duration timeout)
    : assignment_(assignment),
      byte_budget_(std::max<size_t>(1, byte_budget / assignment.queues())),
      timeout_(timeout),
      link_of_(LinksToPrimaries(assignment)),
      outside_(assignment.is_late()),
      stage_(assignment.is_late()) {
  const size_t links = assignment.servers() * assignment.queues();
  links_.reserve(links);
  while (links_.size() < links) links_.emplace_back(assignment, byte_budget_);
}

void ClientCore::Submit(std::shared_ptr<Operation> operation) {
  if (checkpoint::KeepsNoOrder(operation->action)) {
    Open(*operation);
    const bool polls = operation->action != Request::REPORT_SAVE;
    for (size_t i = 0; i < operation->parts.size(); ++i) Offer({operation, i, nullptr, polls});
    return;
  }
  held_.push_back(std::move(operation));
  Admit();
}

void ClientCore::OnMembership(const proto::Membership& membership, Time now) {
  if (membership.epoch() <= assignment_.membership.epoch()) return;
  const Assignment before = assignment_;
  assignment_.membership = membership;
  const std::vector<size_t> link_before = std::exchange(link_of_, LinksToPrimaries(assignment_));
  std::map<size_t, Link> lost;
  for (size_t link = 0; link < links_.size(); ++link) {
    links_[link].SetEpoch(membership.epoch());
    const size_t server = link / assignment_.queues();
    if (before.ServerIncarnation(server) == assignment_.ServerIncarnation(server)) continue;
    stats_.retries += links_[link].retries();
    lost.emplace(link, std::exchange(links_[link], Link(assignment_, byte_budget_)));
  }
  const auto old_link = [&](size_t link) -> Link& {
    return lost.contains(link) ? lost.at(link) : links_[link];
  };
  std::set<size_t> relieved;
  for (uint32_t partition = 0; partition < link_of_.size(); ++partition) {
    Link& old = old_link(link_before[partition]);
    Link& current = links_[link_of_[partition]];
    if (&old == &current) continue;
    current.Adopt(partition, old, now);
    relieved.insert(link_before[partition]);
  }
  for (const size_t link : relieved) {
    for (PendingPart& pending : old_link(link).TakeQueued()) Offer(std::move(pending));
  }
}

void ClientCore::Admit() {
  while (!held_.empty() && fence_ == nullptr && (!outside_ || PrepareEntry())) {
    const std::shared_ptr<Operation> operation = held_.front();
    const bool is_fence = operation->key == nullptr;
    // Rounds go on without a worker that has joined or left, and would overtake its pulls.
    const bool lets_rounds_go =
        operation->action == Request::JOIN || operation->action == Request::LEAVE;
    if ((is_fence && unsent_parts_ > 0) || (lets_rounds_go && open_pulls_ > 0)) return;

    held_.pop_front();
    Open(*operation);
    is_fence ? StartFence(operation) : StartOnLanes(operation);
  }
}

void ClientCore::Open(Operation& operation) {
  ++open_operations_;
  operation.generation = generation_;
  operation.open_parts = operation.parts.size();
  unsent_parts_ += operation.parts.size();
}

bool ClientCore::PrepareEntry() {
  const Operation& next = *held_.front();
  const bool is_boundary = next.action == Request::BARRIER || next.action == Request::JOIN;
  if (!is_boundary && !next.push && next.action != Request::LOAD) return true;
  // Requests sent before admission carry no generation, so they must finish before it.
  if (open_operations_ > 0) return false;
  // The caller's own barrier or join becomes the request for admission, if it admits. Otherwise a
  // request is put ahead of it.
  if (!is_boundary || next.control.closed) {
    held_.push_front(std::make_shared<Operation>());
    held_.front()->control.internal = true;
  }
  held_.front()->action = Request::REQUEST_ADMISSION;
  held_.front()->parts = {{.partition = 0}};
  return true;
}

// In training a push comes between two pulls, so no ids are hashed there.
bool ClientCore::RepeatsLastPull(const Operation& operation, Flow& flow) {
  if (operation.push) flow.pulls = 0;
  if (!operation.pull || operation.push || operation.pull->subject == proto::Pull::ALL_ROWS ||
      operation.pull->subject == proto::Pull::SCAN || ++flow.pulls == 1) {
    return false;
  }
  size_t hash = 0;
  for (const Operation::Part& part : operation.parts) {
    if (part.bytes == 0) continue;
    const Bytes ids = operation.payload.Slice(part.offset, part.bytes);
    hash ^= std::hash<std::string_view>()({reinterpret_cast<const char*>(ids.data()), ids.size()});
  }
  return std::exchange(flow.pulled_ids, hash) == hash;
}

void ClientCore::StartOnLanes(const std::shared_ptr<Operation>& operation) {
  Flow& flow = flows_[operation->key->id];
  if (operation->push) {
    ++flow.round;
    step_ = std::max(step_, ++flow.pushes);
    ++stats_.pushes;
    if (!operation->key->layout.is_internal()) stage_.OnPush();
  }
  if (operation->pull) {
    ++open_pulls_;
    ++stats_.pulls;
  }
  operation->round = flow.round;
  const bool polls = RepeatsLastPull(*operation, flow);
  for (size_t i = 0; i < operation->parts.size(); ++i) {
    const Operation::Part& part = operation->parts[i];
    const size_t index = operation->key->layout.is_dense() ? part.chunk : part.partition;
    if (index >= flow.lanes.size()) flow.lanes.resize(index + 1);
    Lane& lane = flow.lanes[index];
    lane.waiting.push_back({operation, i, &lane, polls});
    Advance(lane);
  }
  if (operation->parts.empty()) Finish(operation);
}

void ClientCore::StartFence(const std::shared_ptr<Operation>& operation) {
  fence_ = operation.get();
  operation->round = operation->action == Request::BARRIER ? ++barriers_ : 0;
  const bool polls = operation->action == Request::REQUEST_SAVE;
  for (size_t i = 0; i < operation->parts.size(); ++i) Offer({operation, i, nullptr, polls});
}

void ClientCore::Advance(Lane& lane) {
  if (lane.waiting.empty() || lane.offered || lane.pulling) return;
  const Operation& next = *lane.waiting.front().operation;
  if (next.push && lane.open_pushes == kRoundWindow) return;
  lane.offered = true;
  lane.pulling = next.pull.has_value();
  if (next.push) ++lane.open_pushes;
  Offer(std::move(lane.waiting.front()));
  lane.waiting.pop_front();
}

void ClientCore::Offer(PendingPart pending) {
  Link& link = links_[link_of_[pending.part().partition]];
  link.Offer(std::move(pending));
}

// Lanes advance only between operations, so that an operation's parts share one request.
bool ClientCore::Dispatch(Link& link, Time now) {
  const size_t unsent_before = unsent_parts_;
  while (const PendingPart* pending = link.Dispatch(now)) {
    --unsent_parts_;
    if (pending->lane != nullptr) dispatched_lanes_.push_back(pending->lane);
    if (link.NextOperation() == pending->operation.get()) continue;
    for (Lane* lane : dispatched_lanes_) {
      lane->offered = false;
      Advance(*lane);
    }
    dispatched_lanes_.clear();
  }
  return unsent_parts_ < unsent_before;
}

std::vector<ClientCore::Outgoing> ClientCore::Flush(Time now) {
  // Sending the last part before a fence starts the fence, which has parts for every link.
  for (bool dispatched = true; std::exchange(dispatched, false); Admit()) {
    for (Link& link : links_) dispatched |= Dispatch(link, now);
  }
  std::vector<Outgoing> outgoing;
  for (size_t link = 0; link < links_.size(); ++link) {
    for (Message& message : links_[link].Flush(now)) {
      stats_.bytes_pushed += message.WireBytes();
      if (message.header.requests().requests_size() > 0) ++stats_.messages;
      outgoing.push_back({link, std::move(message)});
    }
  }
  return outgoing;
}

Time ClientCore::NextFlush() const {
  Time next = kNever;
  for (const Link& link : links_) next = std::min(next, link.NextProbe());
  return next;
}

absl::Status ClientCore::OnMessage(size_t link, const absl::StatusOr<Message>& message, Time now) {
  if (!message.ok() || message->header.has_refusal()) {
    const absl::Status cause =
        message.ok() ? FromProto(message->header.refusal()) : message.status();
    return absl::AbortedError(absl::StrCat(NameServer(link), ": ", cause.message()));
  }
  stats_.bytes_pulled += message->WireBytes();
  const proto::ReplyBatch& batch = message->header.replies();
  auto next_frame = message->frames.begin();
  for (const proto::Reply& reply : batch.replies()) {
    const Bytes frame = reply.has_frame() ? *next_frame++ : Bytes();
    if (const std::optional<PendingPart> pending = links_[link].Complete(reply, now)) {
      last_progress_ = now;
      if (!pending->polls) ++progress_;
      OnReply(*pending, reply, frame);
    }
  }
  if (batch.has_receipt()) OnReceipt(link, batch.receipt(), now);
  Admit();
  return absl::OkStatus();
}

void ClientCore::OnReceipt(size_t link, const proto::Receipt& receipt, Time now) {
  if (links_[link].OnReceipt(receipt, now)) {
    last_progress_ = now;
    ++progress_;
  }
  if (fence_ == nullptr || !receipt.audit()) return;
  if (fence_->action == Request::JOIN && !receipt.save_request().empty())
    save_request_ = receipt.save_request();
}

void ClientCore::OnReply(const PendingPart& pending, const proto::Reply& reply,
                         const Bytes& frame) {
  Operation& operation = *pending.operation;
  if (reply.has_error()) {
    operation.status.Update(FromProto(reply.error()));
  } else if (operation.pull) {
    operation.status.Update(operation.Absorb(pending.part(), reply, frame));
  } else if (reply.has_admission()) {
    operation.control.admission = reply.admission();
  } else if (!operation.control.replies.empty()) {
    operation.control.replies[pending.index] = reply;
  }
  if (pending.lane != nullptr) {
    if (operation.push) --pending.lane->open_pushes;
    if (operation.pull) pending.lane->pulling = false;
    Advance(*pending.lane);
  }
  if (--operation.open_parts == 0) Finish(pending.operation);
}

bool ClientCore::EndFence(const std::shared_ptr<Operation>& operation) {
  fence_ = nullptr;
  const bool is_boundary =
      operation->action == Request::BARRIER || operation->action == Request::JOIN;
  if (is_boundary && !operation->control.closed) stage_.OnBoundary();
  if (operation->action == Request::JOIN) {
    // Workers come out of a join having pushed different numbers of rounds, so all count anew.
    ++generation_;
    barriers_ = 0;
    for (auto& [id, flow] : flows_) flow.round = 0;
    save_request_.clear();
  }
  const std::optional<proto::Admission>& admission = operation->control.admission;
  if (operation->action == Request::REQUEST_ADMISSION) {
    outside_ = false;
    generation_ = admission ? admission->generation() : 0;
    barriers_ = admission ? admission->barriers() : 0;
  }
  if (!admission || operation->action == Request::ADMIT) return true;
  operation->action = Request::ADMIT;
  operation->parts.clear();
  operation->AddPartForEachPartition(assignment_.partitions());
  held_.push_front(operation);
  return false;
}

void ClientCore::Finish(const std::shared_ptr<Operation>& operation) {
  --open_operations_;
  if (operation->pull) --open_pulls_;
  if (operation.get() == fence_ && (!EndFence(operation) || operation->control.internal)) return;
  stats_.bytes_saved += operation->bytes_saved;
  if (operation->action == Request::LEAVE) {
    leave_ = operation;
  } else {
    completed_.push_back(operation);
  }
  if (leave_ && open_operations_ == 0) completed_.push_back(std::exchange(leave_, nullptr));
}

bool ClientCore::AwaitsSilentServer() const {
  return std::ranges::any_of(
      links_, [](const Link& link) { return link.silent() && link.AnyOpen() != nullptr; });
}

std::string ClientCore::Stall() const {
  for (const Link& link : links_) {
    if (!link.stall().empty() && link.AnyOpen() != nullptr) return link.stall();
  }
  return "";
}

absl::Status ClientCore::CheckWait(Time waiting_since, Time now, const ProgressTimes& job) const {
  if (now - std::max(waiting_since, job.servers) < timeout_) return absl::OkStatus();
  const bool job_stands_still = now - std::max(last_progress_, job.any) >= timeout_;
  std::string cause;
  for (size_t index = 0; index < links_.size(); ++index) {
    const Link& link = links_[index];
    const bool overdue =
        job_stands_still || (link.silent() && now - link.quiet_since() >= timeout_);
    const Operation* open = overdue ? link.AnyOpen() : nullptr;
    if (open == nullptr) continue;
    if (link.silent() || link.stall().empty()) {
      // A silent server explains the stalls on the others.
      cause = absl::StrCat(NameServer(index), " has not answered ", open->Label());
      break;
    }
    if (cause.empty()) cause = link.stall();
  }
  if (cause.empty()) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("timed out after ", InSeconds(timeout_), ": ", cause));
}

Stats ClientCore::stats() const {
  Stats stats = stats_;
  for (const Link& link : links_) stats.retries += link.retries();
  return stats;
}

std::string ClientCore::NameServer(size_t link) const {
  const size_t server = link / assignment_.queues();
  return absl::StrCat("server ", server, " at ",
                      assignment_.membership.server_addresses(static_cast<int>(server)));
}

}  // namespace kvtrain

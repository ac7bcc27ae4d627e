#include "kvstore/client/client_core.h"

#include <algorithm>

#include "kvstore/base/status.h"

namespace kvtrain {

ClientCore::ClientCore(const Assignment& assignment, size_t byte_budget, Duration timeout)
    : membership_(assignment.membership),
      timeout_(timeout),
      links_(assignment.servers(), Link(assignment, byte_budget)) {}

void ClientCore::Submit(std::shared_ptr<Operation> operation) {
  held_.push_back(std::move(operation));
  Admit();
}

void ClientCore::Admit() {
  while (!held_.empty() && !in_fence_) {
    const std::shared_ptr<Operation>& operation = held_.front();
    const bool is_fence = operation->key == nullptr;
    // Rounds go on without a worker that has joined or left, and would overtake its pulls.
    const bool lets_rounds_go = is_fence && operation->action != proto::Request::BARRIER;
    if ((is_fence && unsent_tasks_ > 0) || (lets_rounds_go && open_pulls_ > 0)) return;

    operation->generation = generation_;
    operation->open_parts = operation->parts.size();
    unsent_tasks_ += operation->parts.size();
    is_fence ? StartFence(operation) : StartOnLanes(operation);
    held_.pop_front();
  }
}

void ClientCore::StartOnLanes(const std::shared_ptr<Operation>& operation) {
  Flow& flow = flows_[operation->key->id];
  if (operation->push) {
    ++flow.round;
    step_ = std::max(step_, ++flow.pushes);
    ++stats_.pushes;
  }
  if (operation->pull) {
    ++open_pulls_;
    ++stats_.pulls;
  }
  operation->round = flow.round;
  for (size_t i = 0; i < operation->parts.size(); ++i) {
    const Operation::Part& part = operation->parts[i];
    const size_t index = operation->key->layout.is_dense() ? part.chunk : part.partition;
    if (index >= flow.lanes.size()) flow.lanes.resize(index + 1);
    Lane& lane = flow.lanes[index];
    lane.waiting.push_back({operation, i, &lane});
    Advance(lane);
  }
  if (operation->parts.empty()) Finish(operation);
}

void ClientCore::StartFence(const std::shared_ptr<Operation>& operation) {
  in_fence_ = true;
  operation->round = operation->action == proto::Request::BARRIER ? ++barriers_ : 0;
  for (size_t i = 0; i < operation->parts.size(); ++i) Offer({operation, i});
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

void ClientCore::Offer(Task task) {
  const auto partition = static_cast<int>(task.part().partition);
  links_[membership_.placements(partition).primary()].Offer(std::move(task));
}

std::vector<ClientCore::Outgoing> ClientCore::Flush(Time now) {
  // Sending the last task before a fence admits the fence, which has tasks for every link.
  for (bool dispatched = true; std::exchange(dispatched, false); Admit()) {
    for (Link& link : links_) {
      while (const std::optional<Task> task = link.Dispatch(now)) {
        dispatched = true;
        --unsent_tasks_;
        if (task->lane == nullptr) continue;
        task->lane->offered = false;
        Advance(*task->lane);
      }
    }
  }
  std::vector<Outgoing> outgoing;
  for (size_t server = 0; server < links_.size(); ++server) {
    for (Message& message : links_[server].Flush(now)) {
      stats_.bytes_pushed += message.WireBytes();
      if (message.header.requests().requests_size() > 0) ++stats_.messages;
      outgoing.push_back({server, std::move(message)});
    }
  }
  return outgoing;
}

Time ClientCore::NextFlush() const {
  Time next = kNever;
  for (const Link& link : links_) next = std::min(next, link.NextProbe());
  return next;
}

absl::Status ClientCore::OnMessage(size_t server, const absl::StatusOr<Message>& message,
                                   Time now) {
  if (!message.ok() || message->header.has_refusal()) {
    const absl::Status cause =
        message.ok() ? FromProto(message->header.refusal()) : message.status();
    return absl::AbortedError(absl::StrCat(NameServer(server), ": ", cause.message()));
  }
  stats_.bytes_pulled += message->WireBytes();
  const proto::ReplyBatch& batch = message->header.replies();
  auto next_frame = message->frames.begin();
  for (const proto::Reply& reply : batch.replies()) {
    const Bytes frame = reply.has_frame() ? *next_frame++ : Bytes();
    if (const std::optional<Task> task = links_[server].Complete(reply, now)) {
      last_progress_ = now;
      OnReply(*task, reply, frame);
    }
  }
  if (batch.has_receipt() && links_[server].OnReceipt(batch.receipt())) last_progress_ = now;
  Admit();
  return absl::OkStatus();
}

void ClientCore::OnReply(const Task& task, const proto::Reply& reply, const Bytes& frame) {
  Operation& operation = *task.operation;
  if (reply.has_error()) {
    operation.status.Update(FromProto(reply.error()));
  } else if (operation.pull) {
    operation.status.Update(operation.Absorb(task.part(), reply, frame));
  }
  if (task.lane != nullptr) {
    if (operation.push) --task.lane->open_pushes;
    if (operation.pull) task.lane->pulling = false;
    Advance(*task.lane);
  }
  if (--operation.open_parts == 0) Finish(task.operation);
}

void ClientCore::Finish(const std::shared_ptr<Operation>& operation) {
  if (operation->pull) --open_pulls_;
  if (operation->key == nullptr) in_fence_ = false;
  if (operation->action == proto::Request::JOIN) {
    // Workers come out of a join having pushed different numbers of rounds, so all count anew.
    ++generation_;
    barriers_ = 0;
    for (auto& [id, flow] : flows_) flow.round = 0;
  }
  stats_.bytes_saved += operation->bytes_saved;
  completed_.push_back(operation);
}

absl::Status ClientCore::CheckWait(Time waiting_since, Time now) const {
  if (now - std::max(waiting_since, last_progress_) < timeout_) return absl::OkStatus();
  std::string cause;
  for (size_t server = 0; server < links_.size(); ++server) {
    const Link& link = links_[server];
    const Operation* open = link.AnyOpen();
    if (open == nullptr) continue;
    if (link.silent() || link.stall().empty()) {
      // A silent server explains the stalls on the others.
      cause = absl::StrCat(NameServer(server), " has not answered ", open->Label());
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

std::string ClientCore::NameServer(size_t server) const {
  return absl::StrCat("server ", server, " at ",
                      membership_.server_addresses(static_cast<int>(server)));
}

}  // namespace kvtrain

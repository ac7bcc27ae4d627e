#include "tools/launch/scheduler_client.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// It doubles with each repeat, so that a slow link gets its turn too.
constexpr Duration kFirstPatience = std::chrono::milliseconds(500);
constexpr Duration kLongestPatience = std::chrono::seconds(4);
constexpr Duration kLookInterval = std::chrono::milliseconds(20);

}  // namespace

SchedulerClient::SchedulerClient(std::string address, const std::string& secret)
    : SchedulerClient(std::move(address), Credentials{secret}) {}

SchedulerClient::SchedulerClient(std::string address, const Credentials& credentials)
    : address_(std::move(address)), channel_(Channel::Purpose::kControl, credentials) {}

void SchedulerClient::Ask(const proto::StatusQuery& query) {
  *question_.emplace().header.mutable_status_query() = query;
  patience_ = kFirstPatience;
  Send();
}

void SchedulerClient::Mourn(proto::Role role, int rank, const std::string& cause) {
  proto::ExitReport& exit_report = *question_.emplace().header.mutable_exit_report();
  exit_report.set_role(role);
  exit_report.set_rank(rank);
  exit_report.set_cause(cause);
  patience_ = kFirstPatience;
  Send();
}

void SchedulerClient::Send() {
  if (!dialer_) dialer_.emplace(channel_, address_, /*queue_limit=*/1);
  dialer_->Send(*question_);
  asked_at_ = Clock::now();
}

std::optional<SchedulerClient::Answer> SchedulerClient::TakeAnswer() {
  if (!question_) return std::nullopt;
  const std::optional<absl::StatusOr<Message>> answer = dialer_->Receive();
  if (!answer) {
    if (Clock::now() - asked_at_ < patience_) return std::nullopt;
    // On a new connection, a late answer cannot pass for that to the next question.
    dialer_.reset();
    patience_ = std::min(2 * patience_, kLongestPatience);
    Send();
    return std::nullopt;
  }
  question_.reset();
  const std::string who = "the scheduler at " + address_;
  if (!answer->ok()) return Within(who, answer->status());
  const proto::Header& header = (*answer)->header;
  if (header.has_status_report()) return header.status_report();
  return Within(who, FromProto(header.refusal()));
}

SchedulerClient::Answer AskScheduler(const std::string& address, const Credentials& credentials,
                                     Duration timeout) {
  SchedulerClient line(address, credentials);
  line.Ask();
  for (const Time deadline = Clock::now() + timeout; Clock::now() < deadline;) {
    std::array items = {line.PollItem()};
    Poll(items, Clock::now() + kLookInterval);
    if (std::optional<SchedulerClient::Answer> answer = line.TakeAnswer())
      return *std::move(answer);
  }
  return absl::UnavailableError(
      absl::StrCat("the scheduler at ", address, " has not answered for ", InSeconds(timeout)));
}

}  // namespace kvtrain

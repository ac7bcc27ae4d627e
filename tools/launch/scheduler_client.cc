#include "tools/launch/scheduler_client.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// The wait doubles with each retry, so that an answer gets through a slow link too.
constexpr Duration kFirstRetryAfter = std::chrono::milliseconds(500);
constexpr Duration kMaxRetryAfter = std::chrono::seconds(4);
constexpr Duration kPollInterval = std::chrono::milliseconds(20);

}  // namespace

SchedulerClient::SchedulerClient(std::string address, const std::string& secret)
    : SchedulerClient(std::move(address), Credentials{secret}) {}

SchedulerClient::SchedulerClient(std::string address, const Credentials& credentials)
    : address_(std::move(address)), channel_(Channel::Purpose::kControl, credentials) {}

void SchedulerClient::QueryStatus(const proto::StatusQuery& query) {
  Message request;
  *request.header.mutable_status_query() = query;
  Request(std::move(request));
}

void SchedulerClient::ReportExit(proto::Role role, int rank, const std::string& cause) {
  Message request;
  proto::ExitReport& exit_report = *request.header.mutable_exit_report();
  exit_report.set_role(role);
  exit_report.set_rank(rank);
  exit_report.set_cause(cause);
  Request(std::move(request));
}

void SchedulerClient::RequestScale(const proto::ScaleRequest& size) {
  Message request;
  *request.header.mutable_scale_request() = size;
  Request(std::move(request));
}

void SchedulerClient::Request(Message request) {
  request_ = std::move(request);
  retry_after_ = kFirstRetryAfter;
  Send();
}

void SchedulerClient::Send() {
  if (!dialer_) dialer_.emplace(channel_, address_, /*queue_limit=*/1);
  dialer_->Send(*request_);
  sent_at_ = Clock::now();
}

std::optional<SchedulerClient::Answer> SchedulerClient::TakeAnswer() {
  if (!request_) return std::nullopt;
  const std::optional<absl::StatusOr<Message>> answer = dialer_->Receive();
  if (!answer) {
    if (Clock::now() - sent_at_ < retry_after_) return std::nullopt;
    // The retry uses a new connection, so that a late answer is not taken for the next request's.
    dialer_.reset();
    retry_after_ = std::min(2 * retry_after_, kMaxRetryAfter);
    Send();
    return std::nullopt;
  }
  request_.reset();
  const std::string who = "the scheduler at " + address_;
  if (!answer->ok()) return Within(who, answer->status());
  const proto::Header& header = (*answer)->header;
  if (header.has_status_report()) return header.status_report();
  return Within(who, FromProto(header.refusal()));
}

SchedulerClient::Answer SchedulerClient::AwaitAnswer(Duration timeout) {
  for (const Time deadline = Clock::now() + timeout; Clock::now() < deadline;) {
    std::array items = {PollItem()};
    Poll(items, Clock::now() + kPollInterval);
    if (std::optional<Answer> answer = TakeAnswer()) return *std::move(answer);
  }
  return absl::UnavailableError(
      absl::StrCat("the scheduler at ", address_, " has not answered for ", InSeconds(timeout)));
}

SchedulerClient::Answer QueryScheduler(const std::string& address, const Credentials& credentials,
                                       Duration timeout) {
  SchedulerClient client(address, credentials);
  client.QueryStatus();
  return client.AwaitAnswer(timeout);
}

}  // namespace kvtrain

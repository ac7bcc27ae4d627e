#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/transport/dialer.h"
#include "proto/control.pb.h"

namespace kvtrain {

// Sends one request at a time to a scheduler, and resends it until it is answered.
class SchedulerClient {
 public:
  using Answer = absl::StatusOr<proto::StatusReport>;

  SchedulerClient(std::string address, const std::string& secret);
  SchedulerClient(std::string address, const Credentials& credentials);

  void QueryStatus(const proto::StatusQuery& query = {});
  // Reports the death of whichever process holds the rank.
  void ReportExit(proto::Role role, int rank, const std::string& cause);
  void RequestScale(const proto::ScaleRequest& size);

  bool waiting() const { return request_.has_value(); }
  // Call it when PollItem() is readable, and periodically otherwise.
  std::optional<Answer> TakeAnswer();
  Answer AwaitAnswer(Duration timeout);
  zmq::pollitem_t PollItem() { return dialer_->PollItem(); }

 private:
  void Request(Message request);
  void Send();

  const std::string address_;
  Channel channel_;
  std::optional<Dialer> dialer_;
  std::optional<Message> request_;
  Time sent_at_;
  Duration retry_after_{};
};

SchedulerClient::Answer QueryScheduler(const std::string& address, const Credentials& credentials,
                                       Duration timeout);

}  // namespace kvtrain

#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/transport/dialer.h"
#include "proto/control.pb.h"

namespace kvtrain {

// Puts one question at a time to a scheduler, and repeats it until it is answered.
class SchedulerClient {
 public:
  using Answer = absl::StatusOr<proto::StatusReport>;

  SchedulerClient(std::string address, const std::string& secret);
  SchedulerClient(std::string address, const Credentials& credentials);

  void Ask(const proto::StatusQuery& query = {});
  // Reports the death of whichever process holds the rank.
  void Mourn(proto::Role role, int rank, const std::string& cause);

  bool waiting() const { return question_.has_value(); }
  // Call it when the item is readable, and otherwise every so often.
  std::optional<Answer> TakeAnswer();
  zmq::pollitem_t PollItem() { return dialer_->PollItem(); }

 private:
  void Send();

  const std::string address_;
  Channel channel_;
  std::optional<Dialer> dialer_;
  std::optional<Message> question_;
  Time asked_at_;
  Duration patience_{};
};

SchedulerClient::Answer AskScheduler(const std::string& address, const Credentials& credentials,
                                     Duration timeout);

}  // namespace kvtrain

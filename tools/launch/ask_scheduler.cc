#include "tools/launch/ask_scheduler.h"

#include <array>

#include "kvstore/base/status.h"
#include "kvstore/net/sockets.h"

namespace kvtrain {

absl::StatusOr<proto::StatusReport> AskScheduler(const std::string& address, Duration timeout) {
  zmq::context_t context;
  Dialer scheduler(context, address, /*queue_limit=*/1);
  Message query;
  query.header.mutable_status_query();
  scheduler.Send(query);
  std::array items = {scheduler.PollItem()};
  for (const Time deadline = Clock::now() + timeout; Clock::now() < deadline;) {
    Poll(items, deadline);
    const std::optional<absl::StatusOr<Message>> answer = scheduler.Receive();
    if (!answer) continue;
    KVTRAIN_TRY(Within(address, answer->status()));
    const proto::Header& header = (*answer)->header;
    if (header.has_status_report()) return header.status_report();
    return Within(address, FromProto(header.refusal()));
  }
  return absl::UnavailableError(
      absl::StrCat("the scheduler at ", address, " has not answered for ", InSeconds(timeout)));
}

}  // namespace kvtrain

#include "server/server.h"

#include <array>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/net/address.h"
#include "server/server_core.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<Server>> Server::Open(Network& network,
                                                     const ServerOptions& options) {
  if (!IsInProcess(options.scheduler)) KVTRAIN_TRY(HostPort::Parse(options.scheduler).status());
  KVTRAIN_ASSIGN(Listener listener, Listener::Open(network.data, options.listen));
  MemberConfig config{.node = DescribeSelf(proto::ROLE_SERVER, options.rank),
                      .scheduler = options.scheduler,
                      .timeout = options.timeout};
  config.node.set_address(Advertised(listener.address(), options.advertise));
  return std::unique_ptr<Server>(
      new Server(network, std::move(listener), std::move(config), options.on_warning));
}

Server::Server(Network& network, Listener listener, MemberConfig config, WarningHandler on_warning)
    : listener_(std::move(listener)),
      member_(network, std::move(config)),
      on_warning_(std::move(on_warning)) {}

absl::Status Server::Run() {
  const absl::StatusOr<Assignment> assignment = member_.AwaitStart(on_warning_);
  if (!assignment.ok()) return member_.AwaitOutcome();
  ServerCore core(*assignment);

  // Polling is a system call, so a busy server does it only now and then.
  constexpr int kMessagesPerPoll = 64;
  std::array items = {listener_.PollItem(), member_.OutcomeItem()};
  for (Poll(items, kNever); !IsReadable(items[1]); Poll(items, kNever)) {
    for (int i = 0; i < kMessagesPerPoll; ++i) {
      const std::optional<RoutedMessage> received = listener_.Receive();
      if (!received) break;
      for (const auto& [route, reply] : core.OnMessage(received->route, received->message)) {
        listener_.Send(route, reply);
      }
    }
    member_.SetStep(core.step());
  }
  return member_.AwaitOutcome();
}

}  // namespace kvtrain

#include "server/server.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/net/address.h"
#include "server/crew.h"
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
      new Server(network, std::move(listener), std::move(config), options));
}

Server::Server(Network& network, Listener listener, MemberConfig config,
               const ServerOptions& options)
    : listener_(std::move(listener)),
      member_(network, std::move(config)),
      on_warning_(options.on_warning),
      limits_(options.limits) {}

absl::Status Server::Run() {
  const absl::StatusOr<Assignment> assignment = member_.AwaitStart(on_warning_);
  if (!assignment.ok()) return member_.AwaitOutcome();
  const auto& owners = assignment->membership.placements();
  const size_t threads = std::clamp<size_t>(owners.size(), 1, limits_.threads);
  Crew crew(threads);
  ServerCore core(*assignment, {limits_.memory, threads, [&crew](auto job) { crew.Run(job); }});

  // Polling is a system call, so a busy server does it only now and then.
  constexpr int kTurnsPerPoll = 64;
  std::vector<RoutedMessage> received;
  std::array items = {listener_.PollItem(), member_.OutcomeItem()};
  for (Poll(items, kNever); !IsReadable(items[1]); Poll(items, kNever)) {
    for (int turn = 0; turn < kTurnsPerPoll; ++turn, received.clear()) {
      // A message may be one chunk, so it takes several to keep all threads busy.
      while (received.size() < threads) {
        std::optional<RoutedMessage> next = listener_.Receive();
        if (!next) break;
        received.push_back(*std::move(next));
      }
      if (received.empty()) break;
      for (const auto& [route, reply] : core.OnMessages(received)) listener_.Send(route, reply);
    }
    member_.SetStep(core.step());
  }
  return member_.AwaitOutcome();
}

}  // namespace kvtrain

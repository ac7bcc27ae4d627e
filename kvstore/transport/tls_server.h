#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "kvstore/transport/router.h"
#include "kvstore/transport/tls_session.h"

namespace kvtrain {

// The TLS sessions of the connections to one of a listener's queues.
class TlsServer {
 public:
  // The context and the router must outlive it.
  TlsServer(const TlsContext& context, Router& router, uint16_t queue)
      : context_(context), router_(router), queue_(queue) {}

  // Returns the header and the frames of the message that has arrived, or none.
  std::vector<Bytes> Take(const Router::Arrival& arrival);
  // Drops the message if the connection has no session.
  void Send(const Route& route, const Message& message);

 private:
  struct Peer {
    uint32_t number;
    std::unique_ptr<TlsSession> session;
  };

  void SendRecords(const Route& route, Label::Kind kind, uint32_t number, const Bytes& records);

  const TlsContext& context_;
  Router& router_;
  const uint16_t queue_;
  std::map<Route, Peer> peers_;
  // By descriptor. A ROUTER does not report that a connection has closed, so its session is
  // forgotten when its descriptor is used again.
  std::map<int, Route> routes_;
};

}  // namespace kvtrain

// Sending and receiving on a ZeroMQ socket, for Listener and Dialer. Nothing here blocks.
#pragma once

#include <span>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"
#include "kvstore/transport/packing.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

// Lets a last message, such as the cause of a failure, leave before its socket closes.
constexpr int kLingerMs = 200;
constexpr int kDeadConnectionSeconds = 30;

bool SendPart(zmq::socket_t& socket, zmq::message_t part, bool more);
// On the control channel, a message is its header and then its frames.
void SendMessage(zmq::socket_t& socket, const Message& message);
// Large pieces are sent without a copy. Returns false if the socket takes no message now.
bool SendLabelled(zmq::socket_t& socket, const Label& label, std::span<const Bytes> pieces);
// The pieces of a message that is not encrypted, for a connection with a listener at `address`.
std::vector<Bytes> PackForZmq(const Message& message, const std::string& address);

// Whether the socket has the event, or a signal has kept it from saying.
bool MayHaveEvent(zmq::socket_t& socket, int event);
// Lets a thread wait for a socket that others use too. It becomes readable for a message that
// arrives after a receive has found none, unless another call on the socket comes first.
zmq::pollitem_t SignalItemOf(zmq::socket_t& socket);

// All parts of the next message, or none. `source` gets the descriptor of its connection.
std::vector<Bytes> ReceiveParts(zmq::socket_t& socket, int* source = nullptr);
// The first part is the header, and the others are the frames.
absl::StatusOr<Message> ParseParts(std::vector<Bytes> parts);

// Sets the socket's options for a numeric address, and returns the endpoint to bind or connect to.
std::string TcpEndpoint(zmq::socket_t& socket, const HostPort& numeric);

}  // namespace kvtrain

// Sending and receiving on a ZeroMQ socket, for Listener and Dialer. Nothing here blocks.
#pragma once

#include <string>
#include <vector>
#include <zmq.hpp>

#include "absl/status/statusor.h"
#include "kvstore/transport/address.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

// Lets a last message, such as the cause of a failure, leave before its socket closes.
constexpr int kLingerMs = 200;
constexpr int kDeadConnectionSeconds = 30;

bool SendPart(zmq::socket_t& socket, zmq::message_t part, bool more);
// Large frames are sent without a copy.
void SendMessage(zmq::socket_t& socket, const Message& message);

// All parts of the next message, or none. `source` gets the descriptor of its connection.
std::vector<Bytes> ReceiveParts(zmq::socket_t& socket, int* source = nullptr);
// The first part is the header, and the others are the frames.
absl::StatusOr<Message> ParseParts(std::vector<Bytes> parts);

// Sets the socket's options for a numeric address, and returns the endpoint to bind or connect to.
std::string TcpEndpoint(zmq::socket_t& socket, const HostPort& numeric);

}  // namespace kvtrain

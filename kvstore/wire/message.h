// A message as the cores see it: a header, and the raw frames that follow it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/base/bytes.h"
#include "kvstore/wire/limits.h"
#include "proto/header.pb.h"

namespace kvtrain {

struct Message {
  Message() { header.set_version(kProtocolVersion); }

  size_t FrameBytes() const;
  size_t WireBytes() const { return header.ByteSizeLong() + FrameBytes(); }

  proto::Header header;
  std::vector<Bytes> frames;
};

// Names the connection that a message came in on, so that a listener can answer it.
using Route = std::string;

struct RoutedMessage {
  Route route;
  Message message;
  // Set in a received message.
  bool through_shared_memory = false;
};

// Checks what all messages have in common: the version, and the number of frames.
absl::StatusOr<Message> ParseMessage(const Bytes& header, std::vector<Bytes> frames);

Message Refusal(const absl::Status& status);

void ToProto(const absl::Status& status, proto::Error& error);
// The result is never OK.
absl::Status FromProto(const proto::Error& error);

// "worker 3", "workers 0, 2 and 5", and so on.
std::string NameRanks(proto::Role role, const std::vector<size_t>& ranks);
const char* RoleName(proto::Role role);

}  // namespace kvtrain

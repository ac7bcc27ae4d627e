#include "kvstore/wire/message.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

size_t AnnouncedFrames(const proto::Header& header) {
  const auto count = [](const auto& items) {
    return std::count_if(items.begin(), items.end(), [](auto& item) { return item.has_frame(); });
  };
  size_t frames = count(header.replies().replies());
  if (header.replication().has_piece()) ++frames;
  const proto::RequestBatch& batch =
      header.has_replication() ? header.replication().requests() : header.requests();
  for (const proto::Request& request : batch.requests()) {
    frames += count(request.parts());
  }
  return frames;
}

}  // namespace

size_t Message::FrameBytes() const {
  size_t bytes = 0;
  for (const Bytes& frame : frames) bytes += frame.size();
  return bytes;
}

absl::StatusOr<Message> ParseMessage(const Bytes& header, std::vector<Bytes> frames) {
  Message message;
  if (header.size() > kMaxFrameBytes ||
      !message.header.ParseFromArray(header.data(), static_cast<int>(header.size()))) {
    return Invalid("the message's header is malformed");
  }
  if (message.header.version() != kProtocolVersion) {
    return Invalid("the message has protocol version ", message.header.version(),
                   ", but its receiver speaks version ", kProtocolVersion);
  }
  if (const size_t announced = AnnouncedFrames(message.header); announced != frames.size()) {
    return Invalid("the message announces ", announced, " frames but has ", frames.size());
  }
  message.frames = std::move(frames);
  return message;
}

Message Refusal(const absl::Status& status) {
  Message message;
  ToProto(status, *message.header.mutable_refusal());
  return message;
}

void ToProto(const absl::Status& status, proto::Error& error) {
  error.set_code(static_cast<uint32_t>(status.code()));
  error.set_message(std::string(status.message()));
}

absl::Status FromProto(const proto::Error& error) {
  const bool known =
      error.code() > 0 && error.code() <= static_cast<uint32_t>(absl::StatusCode::kUnauthenticated);
  return {known ? static_cast<absl::StatusCode>(error.code()) : absl::StatusCode::kUnknown,
          error.message()};
}

std::string NameRanks(proto::Role role, const std::vector<size_t>& ranks) {
  constexpr size_t kMaxNamed = 8;
  std::string text = absl::StrCat(RoleName(role), ranks.size() == 1 ? "" : "s");
  for (size_t i = 0; i < std::min(ranks.size(), kMaxNamed); ++i) {
    const char* separator = i + 1 == ranks.size() ? " and " : ", ";
    absl::StrAppend(&text, i == 0 ? " " : separator, ranks[i]);
  }
  if (ranks.size() > kMaxNamed) {
    absl::StrAppend(&text, " and ", ranks.size() - kMaxNamed, " more");
  }
  return text;
}

const char* RoleName(proto::Role role) {
  if (role == proto::ROLE_WORKER) return "worker";
  return role == proto::ROLE_SERVER ? "server" : "scheduler";
}

}  // namespace kvtrain

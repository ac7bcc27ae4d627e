#include "tools/launch/remote/agent_protocol.h"

#include <string_view>

#include "absl/strings/escaping.h"

namespace kvtrain {
namespace {

// It starts with ASCII's record separator, which ordinary output does not contain.
constexpr std::string_view kAgentMarker = "\036kvtrain-agent:";

}  // namespace

std::string EncodeAgentLine(const google::protobuf::MessageLite& message) {
  return std::string(kAgentMarker) + absl::Base64Escape(message.SerializeAsString());
}

std::optional<std::string> DecodeAgentLine(const std::string& line,
                                           google::protobuf::MessageLite& message) {
  const size_t start = line.rfind(kAgentMarker);
  std::string bytes;
  if (start == std::string::npos ||
      !absl::Base64Unescape(line.substr(start + kAgentMarker.size()), &bytes) ||
      !message.ParseFromString(bytes)) {
    return std::nullopt;
  }
  return line.substr(0, start);
}

}  // namespace kvtrain

// How the messages of agent.proto travel. ssh, srun and mpirun mix them with banners, the output of
// login scripts and that of the process itself, and pass on whole lines. So a message is one line:
// a marker, and then its bytes in base64.
#pragma once

#include <optional>
#include <string>

#include "proto/agent.pb.h"

namespace kvtrain {

// The line has no line end.
std::string EncodeAgentLine(const google::protobuf::MessageLite& message);

// If `line` ends in a message, parses it and returns the text before it, which a login script may
// have printed without a line end. Otherwise returns nothing.
std::optional<std::string> DecodeAgentLine(const std::string& line,
                                           google::protobuf::MessageLite& message);

}  // namespace kvtrain

#include "worker/data/text/decoder.h"

#include <array>
#include <cerrno>
#include <cstdint>

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<Decoder> Decoder::Open(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) != -1) return Decoder(encoding, converter);
  return Invalid("--encoding ", Quoted(encoding), " is none of the names that `iconv -l` lists");
}

absl::Status Decoder::Decode(std::string& bytes, bool at_end, std::string& out) {
  constexpr size_t kMaxHeldBack = 128 << 10;
  const size_t line_end = bytes.find_last_of("\r\n");
  const bool holds_back =
      !at_end && line_end != std::string::npos && bytes.size() - line_end <= kMaxHeldBack;
  char* in = bytes.data();
  size_t in_left = holds_back ? line_end + 1 : bytes.size();
  const size_t size_before = out.size();

  const auto convert = [&](char** from) {
    std::array<char, 4096> piece{};
    char* to = piece.data();
    size_t room = piece.size();
    const bool failed = iconv(converter_.get(), from, &in_left, &to, &room) == SIZE_MAX;
    const int error = failed ? errno : 0;
    out.append(piece.data(), to);
    return error;
  };
  int error = convert(&in);
  while (error == E2BIG) error = convert(&in);
  // Some decoders keep the last letter, in case an accent follows.
  if (at_end && error == 0) error = convert(nullptr);
  bytes.erase(0, in - bytes.data());

  if (error == 0 || (error == EINVAL && !at_end) || out.size() > size_before)
    return absl::OkStatus();
  return Invalid("the line is not ", encoding_, ", which --encoding says that it is");
}

}  // namespace kvtrain

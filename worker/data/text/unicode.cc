#include "worker/data/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"

namespace kvtrain {
namespace {

const utf8proc_uint8_t* Utf8Bytes(absl::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

// utf8proc sorts each run of accents in quadratic time, so it gets long texts in pieces.
absl::string_view FirstPiece(absl::string_view text) {
  constexpr size_t kMaxPieceBytes = 1024;
  if (text.size() <= kMaxPieceBytes) return text;
  size_t end = text.rfind(' ', kMaxPieceBytes);
  if (end == 0 || end == absl::string_view::npos) {
    for (end = kMaxPieceBytes; end > 1 && (text[end] & 0xc0) == 0x80;) --end;
  }
  return text.substr(0, end);
}

void AppendFolded(absl::string_view text, std::string& out) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  utf8proc_uint8_t* folded = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(Utf8Bytes(text), std::ssize(text), &folded, kOptions);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(folded, std::free);
  if (size < 0) {
    out.append(text.data(), text.size());
  } else {
    out.append(reinterpret_cast<const char*>(folded), size);
  }
}

}  // namespace

absl::string_view Folded(absl::string_view text, std::string& buffer) {
  unsigned bits = 0;
  bool has_capitals = false;
  for (const char letter : text) {
    bits |= static_cast<unsigned char>(letter);
    has_capitals |= absl::ascii_isupper(letter);
  }
  if (bits < 0x80) {
    if (!has_capitals) return text;
    buffer.assign(text.data(), text.size());
    absl::AsciiStrToLower(&buffer);
    return buffer;
  }
  buffer.clear();
  for (absl::string_view piece; !text.empty(); text.remove_prefix(piece.size())) {
    piece = FirstPiece(text);
    AppendFolded(piece, buffer);
  }
  // A no-break space at either end has become a plain one.
  return absl::StripAsciiWhitespace(buffer);
}

std::string Folded(absl::string_view text) {
  std::string buffer;
  return std::string(Folded(text, buffer));
}

Character FirstCharacter(absl::string_view text) {
  using Kind = Character::Kind;
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(Utf8Bytes(text), std::ssize(text), &code);
  if (size <= 0) return {Kind::kOther, 1};
  const auto bytes = static_cast<size_t>(size);
  if (utf8proc_category(code) == UTF8PROC_CATEGORY_SC) return {Kind::kCurrency, bytes};
  const char group = utf8proc_category_string(code)[0];
  if (group == 'Z') return {Kind::kSpace, bytes};
  return {group == 'P' ? Kind::kPunctuation : Kind::kOther, bytes};
}

}  // namespace kvtrain

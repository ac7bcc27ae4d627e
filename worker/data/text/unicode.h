// The properties of UTF-8 text that the readers need, from utf8proc.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace kvtrain {

// The text in Unicode's NFKC_Casefold form, which is the same for all of its cases and forms. The
// result may be a view of `text` or of `buffer`. Bytes that are not UTF-8 stay as they are.
absl::string_view Folded(absl::string_view text, std::string& buffer);
std::string Folded(absl::string_view text);

struct Character {
  enum class Kind : uint8_t { kSpace, kPunctuation, kCurrency, kOther };

  Kind kind;
  size_t bytes;
};

// The first character of a text that is not empty. A byte that is not UTF-8 is one of kOther.
Character FirstCharacter(absl::string_view text);

}  // namespace kvtrain

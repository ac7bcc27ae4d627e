// Making and passing on errors.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

// Returns the status of `expression` unless it is OK.
#define KVTRAIN_TRY(expression)                                       \
  do {                                                                \
    if (absl::Status tried = (expression); !tried.ok()) return tried; \
  } while (false)

// Returns the error in a StatusOr, or moves its value to `target`, which may be a declaration.
#define KVTRAIN_ASSIGN(target, expression) \
  KVTRAIN_ASSIGN_THROUGH(KVTRAIN_PASTE(result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are declarations.
#define KVTRAIN_ASSIGN_THROUGH(result, target, expression) \
  auto result = (expression);                              \
  if (!result.ok()) return std::move(result).status();     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define KVTRAIN_PASTE(a, b) KVTRAIN_PASTE_EXPANDED(a, b)
#define KVTRAIN_PASTE_EXPANDED(a, b) a##b

namespace kvtrain {

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// The same error, with `place` before its message. It keeps the payloads that mark its kind.
inline absl::Status Within(const std::string& place, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status placed(status.code(), absl::StrCat(place, ": ", status.message()));
  status.ForEachPayload([&](auto kind, const auto& payload) { placed.SetPayload(kind, payload); });
  return placed;
}

// Text from outside, made safe to print and cut to a readable length.
// Abseil's string_view may not be the standard one, so this takes any kind of string.
template <typename Text>
std::string Quoted(const Text& text) {
  constexpr size_t kMaxShown = 200;
  return absl::StrCat("'", absl::Utf8SafeCEscape({text.data(), std::min(text.size(), kMaxShown)}),
                      text.size() > kMaxShown ? "...'" : "'");
}

}  // namespace kvtrain

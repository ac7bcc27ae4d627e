#pragma once

#include <array>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tools/http/http_handler.h"

namespace kvtrain::serve {

// Who may ask. Thread-safe.
class Access {
 public:
  static Access ForAnyone() { return {}; }
  // For loopback. A web page can make its browser send requests there, and with a name that
  // resolves to 127.0.0.1 read the answers too, so what comes from a page is refused.
  static Access ForLocalPrograms();
  // White space around the token is dropped. Errors do not quote it.
  static absl::StatusOr<Access> ForBearersOf(absl::string_view token);

  // The response that refuses the request, if any does.
  std::optional<HttpResponse> Refusal(const HttpRequest& request) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  Access() = default;
  static Digest DigestOf(absl::string_view token);

  bool refuses_pages_ = false;
  std::optional<Digest> token_;
};

}  // namespace kvtrain::serve

#include "tools/serve/access.h"

#include <sodium.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "kvstore/base/status.h"

namespace kvtrain::serve {
namespace {

// Whether the Host header is an address or localhost, and so no name that a stranger controls.
bool NamesNoDomain(absl::string_view host) {
  if (absl::StartsWith(host, "[")) return true;
  host = host.substr(0, host.find(':'));
  return absl::EqualsIgnoreCase(host, "localhost") ||
         host.find_first_not_of("0123456789.") == absl::string_view::npos;
}

}  // namespace

Access Access::ForLocalPrograms() {
  Access access;
  access.refuses_pages_ = true;
  return access;
}

absl::StatusOr<Access> Access::ForBearersOf(absl::string_view token) {
  token = absl::StripAsciiWhitespace(token);
  if (token.empty()) return Invalid("the token is empty");
  if (!std::all_of(token.begin(), token.end(), absl::ascii_isgraph))
    return Invalid("the token must be one word of ASCII letters, digits and signs");
  if (sodium_init() < 0) return absl::InternalError("libsodium cannot start");
  Access access;
  access.token_ = DigestOf(token);
  return access;
}

// Comparing digests takes the same time whatever the token's length.
Access::Digest Access::DigestOf(absl::string_view token) {
  Digest digest;
  crypto_generichash(digest.data(), digest.size(),
                     reinterpret_cast<const unsigned char*>(token.data()), token.size(), nullptr,
                     0);
  return digest;
}

std::optional<HttpResponse> Access::Refusal(const HttpRequest& request) const {
  if (token_) {
    constexpr absl::string_view kScheme = "Bearer ";
    const absl::string_view given = request.Header("Authorization").value_or("");
    const bool has_token = absl::StartsWithIgnoreCase(given, kScheme);
    if (has_token) {
      const Digest digest = DigestOf(absl::StripAsciiWhitespace(given.substr(kScheme.size())));
      if (sodium_memcmp(digest.data(), token_->data(), digest.size()) == 0) return std::nullopt;
    }
    HttpResponse refusal =
        HttpResponse::Error(401, has_token ? "the token is wrong"
                                           : "the header 'Authorization: Bearer TOKEN' is needed");
    refusal.headers.emplace_back("WWW-Authenticate", "Bearer");
    return refusal;
  }
  if (!refuses_pages_) return std::nullopt;
  const bool has_origin = request.Header("Origin").has_value();
  if (!has_origin && NamesNoDomain(request.Header("Host").value_or(""))) return std::nullopt;
  return HttpResponse::Error(
      403, absl::StrCat(has_origin ? "the request has an 'Origin'" : "'Host' is not localhost",
                        ", so it may come from a web page; that needs a server with a token, or "
                        "with --insecure"));
}

}  // namespace kvtrain::serve

// What an HttpServer and the code behind it say to each other.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "kvstore/base/time.h"

namespace kvtrain {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  // The value of the first header with this name, in any case.
  std::optional<absl::string_view> Header(absl::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (absl::EqualsIgnoreCase(key, name)) return value;
    }
    return std::nullopt;
  }

  std::string method;
  // Without the query, and with its percent signs.
  std::string path;
  HttpHeaders headers;
  std::string body;
};

struct HttpResponse {
  // Its body is {"error": message}.
  static HttpResponse Error(int status, absl::string_view message);

  int status = 200;
  std::string body;
  const char* content_type = "application/json";
  HttpHeaders headers;
};

struct HttpExchange {
  HttpRequest request;
  HttpResponse response;
  // When the request's last byte was read, or its header's if the body was not.
  Time received;
};

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Called before the body is read, on the thread that serves all connections, so it must not
  // block. Without a response the request goes on to Answer.
  virtual std::optional<HttpResponse> AnswerHeader(const HttpRequest& request) = 0;
  // Sets the responses to requests that have been waiting together. Several threads call it at
  // once.
  virtual void Answer(std::span<HttpExchange* const> /*batch*/) {}
  // Called on the thread of AnswerHeader for every response, also for the server's own refusals.
  virtual void OnResponse(const HttpExchange& /*exchange*/) {}
};

}  // namespace kvtrain

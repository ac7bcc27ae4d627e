#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "tools/http/http_server.h"

namespace kvtrain {

// `page` is in Prometheus's text format.
inline HttpResponse MetricsResponse(std::string page) {
  return {.body = std::move(page), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

// A port that answers GET /metrics, to anyone.
class MetricsPort final : private HttpHandler {
 public:
  // `page` is called on another thread.
  static absl::StatusOr<std::unique_ptr<MetricsPort>> Open(const HostPort& address,
                                                           std::function<std::string()> page);

 private:
  explicit MetricsPort(std::function<std::string()> page) : page_(std::move(page)) {}

  std::optional<HttpResponse> AnswerHeader(const HttpRequest& request) override;

  const std::function<std::string()> page_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace kvtrain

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
  // With `is_ready` it answers GET /ready too. Both functions are called on another thread.
  static absl::StatusOr<std::unique_ptr<MetricsPort>> Open(const HostPort& address,
                                                           std::function<std::string()> page,
                                                           std::function<bool()> is_ready = {});

 private:
  MetricsPort(std::function<std::string()> page, std::function<bool()> is_ready)
      : page_(std::move(page)), is_ready_(std::move(is_ready)) {}

  std::optional<HttpResponse> AnswerHeader(const HttpRequest& request) override;

  const std::function<std::string()> page_;
  const std::function<bool()> is_ready_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace kvtrain

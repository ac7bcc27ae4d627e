#include "tools/http/metrics_port.h"

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<MetricsPort>> MetricsPort::Open(const HostPort& address,
                                                               std::function<std::string()> page,
                                                               std::function<bool()> is_ready) {
  std::unique_ptr<MetricsPort> port(new MetricsPort(std::move(page), std::move(is_ready)));
  auto server = HttpServer::Start(address, {}, *port);
  KVTRAIN_TRY(Within("cannot serve metrics on " + address.ToString(), server.status()));
  port->server_ = *std::move(server);
  return port;
}

std::optional<HttpResponse> MetricsPort::AnswerHeader(const HttpRequest& request) {
  const bool reads = request.method == "GET" || request.method == "HEAD";
  if (reads && request.path == "/metrics") return MetricsResponse(page_());
  if (reads && request.path == "/ready" && is_ready_)
    return is_ready_() ? HttpResponse() : HttpResponse::Error(503, "it is not ready");
  return HttpResponse::Error(404, "this port has only GET /metrics");
}

}  // namespace kvtrain

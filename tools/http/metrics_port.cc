#include "tools/http/metrics_port.h"

#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<std::unique_ptr<MetricsPort>> MetricsPort::Open(const HostPort& address,
                                                               std::function<std::string()> page) {
  std::unique_ptr<MetricsPort> port(new MetricsPort(std::move(page)));
  auto server = HttpServer::Start(address, {}, *port);
  KVTRAIN_TRY(Within("cannot serve metrics on " + address.ToString(), server.status()));
  port->server_ = *std::move(server);
  return port;
}

std::optional<HttpResponse> MetricsPort::AnswerHeader(const HttpRequest& request) {
  if (request.path == "/metrics" && (request.method == "GET" || request.method == "HEAD"))
    return MetricsResponse(page_());
  return HttpResponse::Error(404, "this port has only GET /metrics");
}

}  // namespace kvtrain

#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "tools/http/http_handler.h"
#include "tools/serve/access.h"
#include "tools/serve/route.h"
#include "tools/serve/serve_metrics.h"
#include "worker/predict/snapshot.h"

namespace kvtrain::serve {

// Answers the requests of `kvtrain serve`, each batch of them from one snapshot. Thread-safe.
class ModelService final : public HttpHandler {
 public:
  // With an empty `model_name`, a request may call the model anything.
  ModelService(Access access, std::string model_name)
      : access_(access), model_name_(std::move(model_name)) {}

  // Serves this version from now on, and returns the one before.
  std::shared_ptr<const Snapshot> Publish(std::shared_ptr<const Snapshot> snapshot);
  void CountSkippedUpdate() { metrics_.CountUpdate(/*applied=*/false); }
  std::string MetricsPage() const { return metrics_.Page(Current().get()); }

  std::optional<HttpResponse> AnswerHeader(const HttpRequest& request) override;
  void Answer(std::span<HttpExchange* const> batch) override;
  void OnResponse(const HttpExchange& exchange) override;

 private:
  // Null until the first is published.
  std::shared_ptr<const Snapshot> Current() const;
  std::optional<HttpResponse> Refusal(const HttpRequest& request, const Route& route) const;

  const Access access_;
  const std::string model_name_;
  ServeMetrics metrics_;

  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> snapshot_;
};

}  // namespace kvtrain::serve

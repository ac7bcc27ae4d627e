#include "tools/serve/model_service.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "tools/http/json_text.h"
#include "tools/http/metrics_port.h"
#include "tools/serve/inference_api.h"
#include "tools/serve/predict_api.h"
#include "tools/serve/tables_api.h"

namespace kvtrain::serve {
namespace {

using RouteKind = Route::Kind;

HttpResponse ResponseTo(const absl::Status& error) {
  int status = 500;
  if (absl::IsInvalidArgument(error)) status = 400;
  if (absl::IsNotFound(error)) status = 404;
  if (absl::IsOutOfRange(error)) status = 413;
  return HttpResponse::Error(status, error.message());
}

absl::Status CheckVersion(const Route& route, const Snapshot& snapshot) {
  const uint64_t served = snapshot.origin().version;
  if (!route.version || *route.version == absl::StrCat(served)) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("version ", served, " is served, and not ", Quoted(*route.version)));
}

HttpResponse NameResponse(const char* before, const std::string& name, const char* after) {
  HttpResponse response{.body = before};
  AppendJsonString(name, response.body);
  response.body += after;
  return response;
}

// Scores the rows of several requests in one pass.
class PredictionBatch {
 public:
  explicit PredictionBatch(const Snapshot& snapshot) : snapshot_(snapshot) {
    data_.ClearLike(snapshot.empty_dataset());
  }

  size_t rows() const { return data_.size(); }

  // A request that fails leaves the batch as it was.
  absl::Status Add(HttpExchange& exchange, Route route) {
    KVTRAIN_TRY(Within("the model", snapshot_.CheckPredicts()));
    KVTRAIN_TRY(CheckVersion(route, snapshot_));
    own_.ClearLike(data_);
    Member member{&exchange, std::move(route)};
    if (member.route.kind == RouteKind::kInfer) {
      KVTRAIN_ASSIGN(member.options, ReadInferRequest(exchange.request, snapshot_, own_));
    } else {
      KVTRAIN_TRY(ReadPredictRequest(exchange.request, snapshot_, own_));
    }
    member.rows = own_.size();
    members_.push_back(std::move(member));
    all_rows_.resize(own_.size());
    std::iota(all_rows_.begin(), all_rows_.end(), 0);
    data_.Append(own_, all_rows_);
    return absl::OkStatus();
  }

  void Answer() const {
    if (members_.empty()) return;
    const absl::StatusOr<std::vector<double>> values = snapshot_.Predict(data_);
    size_t first = 0;
    for (const Member& member : members_) {
      const size_t count = member.rows * snapshot_.values_per_prediction();
      member.exchange->response =
          values.ok() ? ResponseOf(member, {snapshot_, std::span(*values).subspan(first, count)})
                      : ResponseTo(values.status());
      first += count;
    }
  }

 private:
  struct Member {
    HttpExchange* exchange;
    Route route;
    InferOptions options;
    size_t rows = 0;
  };

  static HttpResponse ResponseOf(const Member& member, const Predictions& predictions) {
    if (!std::ranges::all_of(predictions.values, [](double value) { return std::isfinite(value); }))
      return HttpResponse::Error(500, "a prediction is not finite, so training may have diverged");
    return member.route.kind == RouteKind::kInfer
               ? InferResponse(member.route.name, member.options, predictions)
               : PredictResponse(predictions);
  }

  const Snapshot& snapshot_;
  std::vector<Member> members_;
  Dataset data_;
  // The rows of the request that is being added.
  Dataset own_;
  std::vector<size_t> all_rows_;
};

}  // namespace

std::shared_ptr<const Snapshot> ModelService::Publish(std::shared_ptr<const Snapshot> snapshot) {
  metrics_.CountUpdate(/*applied=*/true);
  const std::lock_guard lock(mutex_);
  return std::exchange(snapshot_, std::move(snapshot));
}

std::shared_ptr<const Snapshot> ModelService::Current() const {
  const std::lock_guard lock(mutex_);
  return snapshot_;
}

std::optional<HttpResponse> ModelService::Refusal(const HttpRequest& request,
                                                  const Route& route) const {
  if (route.kind != RouteKind::kLive && route.kind != RouteKind::kReady) {
    if (std::optional<HttpResponse> refusal = access_.Refusal(request)) return refusal;
  }
  if (route.kind == RouteKind::kUnknown) {
    return HttpResponse::Error(404, absl::StrCat("there is no ", Quoted(request.path),
                                                 "; see /predict, /tables or /v2/models"));
  }
  const char* const method = route.takes_post() ? "POST" : "GET";
  if (request.method != method && (route.takes_post() || request.method != "HEAD")) {
    HttpResponse refusal =
        HttpResponse::Error(405, absl::StrCat(Quoted(request.path), " takes ", method));
    refusal.headers.emplace_back("Allow", method);
    return refusal;
  }
  if (!absl::EqualsIgnoreCase(request.Header("Content-Encoding").value_or("identity"), "identity"))
    return HttpResponse::Error(415, "'Content-Encoding' is not supported; send the body as it is");
  if (route.names_model() && !model_name_.empty() && route.name != model_name_) {
    return HttpResponse::Error(
        404, absl::StrCat("the model is ", Quoted(model_name_), ", not ", Quoted(route.name)));
  }
  return std::nullopt;
}

std::optional<HttpResponse> ModelService::AnswerHeader(const HttpRequest& request) {
  const Route route = Route::Of(request.path);
  if (std::optional<HttpResponse> refusal = Refusal(request, route)) return refusal;
  if (route.kind == RouteKind::kLive) return HttpResponse{.body = R"({"live":true})"};
  if (route.kind == RouteKind::kMetrics) return MetricsResponse(MetricsPage());
  if (route.kind == RouteKind::kServerMetadata) return ServerMetadataResponse();
  if (route.kind == RouteKind::kModels)
    return NameResponse(R"({"models":[)", model_name_.empty() ? "model" : model_name_, "]}");

  const std::shared_ptr<const Snapshot> snapshot = Current();
  if (!snapshot) return HttpResponse::Error(503, "no version of the model has been loaded yet");
  if (route.takes_post()) return std::nullopt;
  if (const absl::Status status = CheckVersion(route, *snapshot); !status.ok())
    return ResponseTo(status);
  if (route.kind == RouteKind::kTables) return TablesResponse(*snapshot);
  if (route.kind == RouteKind::kModelMetadata) return ModelMetadataResponse(route.name, *snapshot);
  if (route.kind == RouteKind::kModelReady)
    return NameResponse(R"({"name":)", route.name, R"(,"ready":true})");
  return HttpResponse{.body = R"({"ready":true})"};
}

void ModelService::Answer(std::span<HttpExchange* const> batch) {
  const std::shared_ptr<const Snapshot> snapshot = Current();
  PredictionBatch predictions(*snapshot);
  size_t looked_up = 0;
  const auto take = [&](HttpExchange& exchange) {
    Route route = Route::Of(exchange.request.path);
    if (route.kind != RouteKind::kLookup) return predictions.Add(exchange, std::move(route));
    KVTRAIN_ASSIGN(LookupAnswer answer, AnswerLookup(exchange.request, *snapshot, route.name));
    exchange.response = std::move(answer.response);
    looked_up += answer.rows;
    return absl::OkStatus();
  };
  for (HttpExchange* exchange : batch) {
    if (const absl::Status status = take(*exchange); !status.ok())
      exchange->response = ResponseTo(status);
  }
  predictions.Answer();
  metrics_.CountRows(looked_up + predictions.rows());
}

void ModelService::OnResponse(const HttpExchange& exchange) {
  metrics_.CountResponse(Route::Of(exchange.request.path), exchange.response.status,
                         Clock::now() - exchange.received);
}

}  // namespace kvtrain::serve

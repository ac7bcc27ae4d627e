// The input is a request to `kvtrain serve`: its path, a line break, and its body, in which a zero
// byte parts the JSON from binary tensors. A model of each kind must answer it with JSON, and with
// no 5xx unless its values overflow.
#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tools/serve/model_service.h"
#include "worker/predict/job_follower.h"

namespace kvtrain {
namespace {

std::unique_ptr<serve::ModelService> ServiceOf(const std::string& fixture) {
  auto service = std::make_unique<serve::ModelService>(serve::Access::ForAnyone(), "");
  service->Publish(*OpenSnapshot(KVTRAIN_FIXTURES "/" + fixture + ".safetensors", nullptr));
  return service;
}

HttpRequest RequestIn(absl::string_view input) {
  const std::pair<std::string, std::string> line_and_rest =
      absl::StrSplit(input, absl::MaxSplits('\n', 1));
  HttpRequest request{.path = line_and_rest.first, .body = line_and_rest.second};
  request.method = request.body.empty() ? "GET" : "POST";
  if (const size_t end = request.body.find('\0'); end != std::string::npos) {
    request.body.erase(end, 1);
    request.headers.emplace_back("Inference-Header-Content-Length", absl::StrCat(end));
  }
  return request;
}

void CheckResponse(const HttpResponse& response) {
  size_t json_bytes = response.body.size();
  for (const auto& [name, value] : response.headers) {
    if (name.starts_with("Inference") && !absl::SimpleAtoi(value, &json_bytes)) std::abort();
  }
  if (response.status >= 500 && !absl::StrContains(response.body, "not finite")) std::abort();
  const bool is_metrics = absl::StartsWith(response.content_type, "text/");
  if (!is_metrics && !nlohmann::json::accept(response.body.substr(0, json_bytes))) std::abort();
}

// The request is in its batch twice, so one that is refused must leave the batch as it was.
void Fuzz(absl::string_view input) {
  static const std::array services = {ServiceOf("format1-fm-csv"), ServiceOf("format1-linear-idx"),
                                      ServiceOf("format1-linear-libsvm")};
  const HttpRequest request = RequestIn(input);
  for (const auto& service : services) {
    if (const std::optional<HttpResponse> response = service->AnswerHeader(request)) {
      CheckResponse(*response);
      continue;
    }
    HttpExchange first{request};
    HttpExchange second{request};
    service->Answer(std::array{&first, &second});
    CheckResponse(first.response);
    if (first.response.status != second.response.status) std::abort();
  }
}

}  // namespace
}  // namespace kvtrain

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kvtrain::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}

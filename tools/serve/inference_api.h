// The bodies of the Open Inference Protocol (KServe's V2), with its extension for binary tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/http/http_handler.h"
#include "tools/serve/predictions.h"

namespace kvtrain::serve {

HttpResponse ServerMetadataResponse();
HttpResponse ModelMetadataResponse(const std::string& model, const Snapshot& snapshot);

// What a request says about its response.
struct InferOptions {
  struct Output {
    enum class Kind : uint8_t { kPrediction, kProbabilities };

    Kind kind;
    bool is_binary;
  };

  std::optional<std::string> id;
  std::vector<Output> outputs;
};

// Appends the request's rows to `data`, which has the dimensions of the snapshot's examples.
absl::StatusOr<InferOptions> ReadInferRequest(const HttpRequest& request, const Snapshot& snapshot,
                                              Dataset& data);
HttpResponse InferResponse(const std::string& model, const InferOptions& options,
                           const Predictions& predictions);

}  // namespace kvtrain::serve

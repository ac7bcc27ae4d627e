// The bodies of POST /predict. docs/serving.md specifies them.
#pragma once

#include "tools/http/http_handler.h"
#include "tools/serve/predictions.h"

namespace kvtrain::serve {

// Appends the request's rows to `data`, which has the dimensions of the snapshot's examples.
absl::Status ReadPredictRequest(const HttpRequest& request, const Snapshot& snapshot,
                                Dataset& data);
HttpResponse PredictResponse(const Predictions& predictions);

}  // namespace kvtrain::serve

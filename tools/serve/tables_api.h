// The bodies of GET /tables and POST /tables/NAME/lookup. docs/serving.md specifies them.
#pragma once

#include <cstddef>
#include <string>

#include "tools/http/http_handler.h"
#include "worker/predict/snapshot.h"

namespace kvtrain::serve {

HttpResponse TablesResponse(const Snapshot& snapshot);

struct LookupAnswer {
  HttpResponse response;
  size_t rows = 0;
};
// NotFound if there is no such table.
absl::StatusOr<LookupAnswer> AnswerLookup(const HttpRequest& request, const Snapshot& snapshot,
                                          const std::string& table);

}  // namespace kvtrain::serve

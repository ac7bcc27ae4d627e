#include "tools/http/http_handler.h"

#include "tools/http/json_text.h"

namespace kvtrain {

HttpResponse HttpResponse::Error(int status, absl::string_view message) {
  HttpResponse response{status, R"({"error":)"};
  AppendJsonString(message, response.body);
  response.body += '}';
  if (status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace kvtrain

#include "tools/http/json_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace kvtrain {

void AppendJsonString(absl::string_view text, std::string& out) {
  const auto is_plain = [](char c) { return absl::ascii_isprint(c) && c != '"' && c != '\\'; };
  if (std::all_of(text.begin(), text.end(), is_plain))
    return absl::StrAppend(&out, "\"", text, "\"");
  out += nlohmann::json(std::string(text))
             .dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

}  // namespace kvtrain

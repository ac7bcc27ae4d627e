#include "tools/serve/tables_api.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "tools/http/json_text.h"
#include "tools/serve/json_request.h"
#include "tools/serve/request_limits.h"

namespace kvtrain::serve {
namespace {

// A negative id is the unsigned one with the same bits, as in PyTorch's int64.
std::optional<uint64_t> IdIn(JsonValue value) {
  if (value.is_uint64()) return value.get_uint64().value_unsafe();
  if (value.is_int64()) return value.get_int64().value_unsafe();
  if (value.is_string()) {
    const std::string_view text = value.get_string().value_unsafe();
    if (uint64_t id = 0; absl::SimpleAtoi({text.data(), text.size()}, &id)) return id;
    if (int64_t id = 0; absl::SimpleAtoi({text.data(), text.size()}, &id)) return id;
  } else if (value.is_double()) {
    // From 2^53 on, it may be the rounding of another id.
    const double number = value.get_double().value_unsafe();
    if (std::abs(number) < 0x1p53 && number == std::floor(number))
      return static_cast<int64_t>(number);
  }
  return std::nullopt;
}

}  // namespace

HttpResponse TablesResponse(const Snapshot& snapshot) {
  std::string out = R"({"tables":{)";
  for (const auto& [name, table] : snapshot.tables()) {
    if (out.back() != '{') out += ',';
    AppendJsonString(name, out);
    absl::StrAppend(&out, R"(:{"dim":)", table.width(), "}");
  }
  absl::StrAppend(&out, R"(},"version":)", snapshot.origin().version, "}");
  return {.body = std::move(out)};
}

absl::StatusOr<LookupAnswer> AnswerLookup(const HttpRequest& request, const Snapshot& snapshot,
                                          const std::string& table) {
  const absl::StatusOr<const MappedTable*> mapped = snapshot.FindTable(table);
  if (!mapped.ok()) return absl::NotFoundError(mapped.status().message());
  const size_t width = (*mapped)->width();
  KVTRAIN_ASSIGN(const JsonObject body, ParseJsonObject(request.body));
  KVTRAIN_ASSIGN(const JsonArray given, ArrayMember(body, "ids"));
  KVTRAIN_TRY(CheckRowCount("'ids'", given.size(), width));
  std::vector<uint64_t> ids;
  for (const JsonValue value : given) {
    const std::optional<uint64_t> id = IdIn(value);
    if (!id) return Invalid("ids[", ids.size(), "] must be a 64-bit integer, or a string of one");
    ids.push_back(*id);
  }

  std::vector<float> rows;
  std::vector<bool> found;
  (*mapped)->LookUp(ids, rows, &found);
  std::string out = R"({"rows":[)";
  AppendJsonList(ids.size(), out, [&](size_t row) {
    out += '[';
    AppendJsonList(width, out, [&](size_t i) { AppendJsonNumber(rows[row * width + i], out); });
    out += ']';
  });
  out += R"(],"found":[)";
  AppendJsonList(ids.size(), out, [&](size_t row) { out += found[row] ? "true" : "false"; });
  absl::StrAppend(&out, R"(],"version":)", snapshot.origin().version, "}");
  return LookupAnswer{{.body = std::move(out)}, ids.size()};
}

}  // namespace kvtrain::serve

#include "tools/serve/json_request.h"

#include <new>
#include <string>
#include <type_traits>

#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "tools/serve/request_limits.h"
#include "worker/data/text/json_cells.h"

namespace kvtrain::serve {
namespace {

simdjson::dom::parser NewParser() {
  simdjson::dom::parser parser;
  // simdjson counts the values of the innermost array as a level.
  if (parser.allocate(4 << 10, kMaxNesting + 1) != simdjson::SUCCESS) throw std::bad_alloc();
  return parser;
}

}  // namespace

absl::StatusOr<JsonObject> ParseJsonObject(absl::string_view text) {
  thread_local simdjson::dom::parser parser = NewParser();
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  if (text.empty()) return Invalid("the body is empty, and must be a JSON object");
  JsonValue root;
  const simdjson::error_code error = ParseJsonWithNan(parser, text, root);
  if (error == simdjson::DEPTH_ERROR)
    return Invalid("the body is nested more than ", kMaxNesting, " deep");
  if (error == simdjson::NUMBER_ERROR)
    return Invalid("the body has a malformed number, or one beyond 64 bits; send that as a string");
  if (error != simdjson::SUCCESS)
    return Invalid("the body is not JSON: ", simdjson::error_message(error));
  if (!root.is_object()) return Invalid("the body must be a JSON object");
  return root.get_object().value_unsafe();
}

std::optional<JsonValue> FindMember(JsonObject object, const char* name) {
  JsonValue value;
  if (object.at_key(name).get(value) != simdjson::SUCCESS || value.is_null()) return std::nullopt;
  return value;
}

absl::StatusOr<JsonArray> ArrayMember(JsonObject object, const char* name) {
  const std::optional<JsonValue> value = FindMember(object, name);
  if (value && value->is_array()) return value->get_array().value_unsafe();
  return Invalid("'", name, value ? "' must be an array" : "' is missing");
}

absl::StatusOr<std::string_view> StringMember(JsonObject object, const char* name) {
  const std::optional<JsonValue> value = FindMember(object, name);
  if (value && value->is_string()) return value->get_string().value_unsafe();
  return Invalid("'", name, value ? "' must be a string" : "' is missing");
}

std::optional<Cell> CellOf(JsonValue value) {
  using Type = simdjson::dom::element_type;
  switch (value.type()) {
    case Type::STRING:
      return Cell(value.get_string().value_unsafe());
    case Type::INT64:
      return Cell(value.get_int64().value_unsafe());
    case Type::UINT64:
      return Cell(value.get_uint64().value_unsafe());
    case Type::DOUBLE:
      return Cell(value.get_double().value_unsafe());
    case Type::BOOL:
      return Cell(value.get_bool().value_unsafe());
    case Type::NULL_VALUE:
      return Cell();
    default:
      return std::nullopt;
  }
}

bool AppendFlattened(JsonArray array, std::vector<Cell>& cells) {
  for (const JsonValue value : array) {
    if (const std::optional<Cell> cell = CellOf(value)) {
      cells.push_back(*cell);
    } else if (!value.is_array() || !AppendFlattened(value.get_array().value_unsafe(), cells)) {
      return false;
    }
  }
  return true;
}

std::optional<double> NumberIn(const Cell& cell) {
  const auto read = []<typename Value>(Value value) -> std::optional<double> {
    if constexpr (std::is_arithmetic_v<Value>) return static_cast<double>(value);
    return std::nullopt;
  };
  return std::visit(read, cell);
}

}  // namespace kvtrain::serve

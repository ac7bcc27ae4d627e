// Reads the JSON of a request, with simdjson. Errors are InvalidArgument, and name the field.
#pragma once

#include <simdjson.h>

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "worker/predictor.h"

namespace kvtrain::serve {

using Cell = Predictor::Cell;
using JsonArray = simdjson::dom::array;
using JsonObject = simdjson::dom::object;
using JsonValue = simdjson::dom::element;

// The result, and the text in its cells, are valid until this thread's next call. It reads NaN,
// which Python writes for a missing value, as null.
absl::StatusOr<JsonObject> ParseJsonObject(absl::string_view text);

// Nothing if it is absent or null.
std::optional<JsonValue> FindMember(JsonObject object, const char* name);
absl::StatusOr<JsonArray> ArrayMember(JsonObject object, const char* name);
absl::StatusOr<std::string_view> StringMember(JsonObject object, const char* name);

// Nothing for an array or an object.
std::optional<Cell> CellOf(JsonValue value);
// Appends the values of an array, which may hold arrays. False if it holds an object.
bool AppendFlattened(JsonArray array, std::vector<Cell>& cells);
// Nothing unless the cell is a number.
std::optional<double> NumberIn(const Cell& cell);

}  // namespace kvtrain::serve

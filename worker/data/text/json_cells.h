// The cells that the members of a JSON object stand for.
#pragma once

#include <simdjson.h>

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

namespace kvtrain {

// Takes the NaN that Python writes for null. `root` lasts until the parser's next use.
simdjson::error_code ParseJsonWithNan(simdjson::dom::parser& parser, absl::string_view text,
                                      simdjson::dom::element& root);

// `value` is no object and no array. The pointer is null for JSON's null, and for an empty array.
struct JsonLeaf {
  // Adds the value to its cell. A list stays open, and needs a ']' after its last item.
  void AppendTo(std::string& cell) const;

  // The keys on the way to it, such as "address.city".
  absl::string_view name;
  const simdjson::dom::element* value;
  bool in_list;
};

// Visits all that `value` holds. `name` is its own, and is restored.
void ForEachJsonLeaf(simdjson::dom::element value, std::string& name,
                     absl::FunctionRef<void(const JsonLeaf&)> visit, bool in_list = false);

// The cell of an array.
std::string SpellJsonList(simdjson::dom::element array);

}  // namespace kvtrain

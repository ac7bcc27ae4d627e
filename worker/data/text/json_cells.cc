#include "worker/data/text/json_cells.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "worker/data/text/spell.h"

namespace kvtrain {
namespace {

std::string WithNullForNan(absl::string_view text) {
  std::string out;
  bool in_string = false;
  while (!text.empty()) {
    if (!in_string && absl::ConsumePrefix(&text, "NaN")) {
      out += "null";
      continue;
    }
    if (text.front() == '"') in_string = !in_string;
    const absl::string_view next = text.substr(0, text.front() == '\\' ? 2 : 1);
    out.append(next.data(), next.size());
    text.remove_prefix(next.size());
  }
  return out;
}

void SpellJsonValue(simdjson::dom::element value, std::string& out) {
  switch (value.type()) {
    case simdjson::dom::element_type::INT64:
      return SpellNumber(value.get_int64().value_unsafe(), out);
    case simdjson::dom::element_type::UINT64:
      return SpellNumber(value.get_uint64().value_unsafe(), out);
    case simdjson::dom::element_type::DOUBLE:
      return SpellNumber(value.get_double().value_unsafe(), out);
    case simdjson::dom::element_type::BOOL:
      out += value.get_bool().value_unsafe() ? "True" : "False";
      return;
    default:
      out += value.get_string().value_unsafe();
  }
}

}  // namespace

simdjson::error_code ParseJsonWithNan(simdjson::dom::parser& parser, absl::string_view text,
                                      simdjson::dom::element& root) {
  const simdjson::error_code error = parser.parse(text.data(), text.size()).get(root);
  if (error == simdjson::SUCCESS || !absl::StrContains(text, "NaN")) return error;
  const std::string mended = WithNullForNan(text);
  return parser.parse(mended.data(), mended.size()).get(root);
}

void JsonLeaf::AppendTo(std::string& cell) const {
  if (in_list && cell.empty()) cell += '[';
  if (value == nullptr) return;
  if (!in_list) return SpellJsonValue(*value, cell);
  std::string item;
  SpellJsonValue(*value, item);
  SpellListItem(item, cell);
}

void ForEachJsonLeaf(simdjson::dom::element value, std::string& name,
                     absl::FunctionRef<void(const JsonLeaf&)> visit, bool in_list) {
  if (value.is_object()) {
    const size_t own = name.size();
    const simdjson::dom::object members = value.get_object().value_unsafe();
    for (const auto& [key, member] : members) {
      ForEachJsonLeaf(member, name.append(own == 0 ? "" : ".").append(key), visit, in_list);
      name.resize(own);
    }
  } else if (value.is_array()) {
    const simdjson::dom::array items = value.get_array().value_unsafe();
    if (items.size() == 0) visit({name, nullptr, true});
    for (const simdjson::dom::element item : items) ForEachJsonLeaf(item, name, visit, true);
  } else {
    visit({name, value.is_null() ? nullptr : &value, in_list});
  }
}

std::string SpellJsonList(simdjson::dom::element array) {
  std::string cell = "[";
  std::string name;
  ForEachJsonLeaf(array, name, [&](const JsonLeaf& leaf) { leaf.AppendTo(cell); });
  return cell + "]";
}

}  // namespace kvtrain

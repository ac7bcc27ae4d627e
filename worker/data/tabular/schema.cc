#include "worker/data/tabular/schema.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/data/number_json.h"
#include "worker/data/tabular/value_ids.h"
#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

constexpr std::array kKindNames = {"number", "recurring number", "text", "words"};

void AddNumber(const Column& column, double value, uint64_t seed, uint32_t field,
               Example& example) {
  const bool outlier = column.bounds && column.bounds->Excludes(value);
  // Adding 0 makes -0 into 0.
  const double ordinary = (column.bounds ? column.bounds->Clip(value) : value) + 0.0;
  const double standard =
      std::clamp(column.scale.Standardise(ordinary), -kMaxDeviations, kMaxDeviations);
  uint64_t id = 0;
  if (column.kind == Column::Kind::kRecurringNumber) {
    id = NumberId(value, seed);
  } else {
    id = outlier ? OutlierId(value, seed) : RangeId(value, standard, seed);
  }
  example.features.push_back({id, 1, field});
  example.numbers.push_back(static_cast<float>(standard));
}

// Unset fields are left out, so that a schema of kLiteralRules keeps the JSON that resuming
// compares.
nlohmann::json ColumnToJson(const Column& column) {
  nlohmann::json json = ScaleToJson(column.scale, column.bounds);
  json["name"] = column.name;
  json["kind"] = kKindNames[static_cast<size_t>(column.kind)];
  const NumberFormat& number_format = column.number_format;
  if (number_format.mark != DecimalMark::kUnknown) {
    json["decimal"] = number_format.mark == DecimalMark::kComma ? "comma" : "point";
    json["delimiter"] = static_cast<unsigned char>(number_format.delimiter);
  }
  if (!number_format.currency.empty()) json["currency"] = number_format.currency;
  if (column.respelled.all) json["all_respelled"] = true;
  if (!column.respelled.ids.empty()) json["respelled"] = column.respelled.ids;
  if (column.recurring_values > 0) {
    json["recurring_values"] = column.recurring_values;
    json["sample_ids"] = column.sample_ids;
  }
  return json;
}

absl::StatusOr<Column> ColumnFromJson(const nlohmann::json& json) {
  using Ids = std::vector<uint64_t>;
  const auto* kind =
      std::find(kKindNames.begin(), kKindNames.end(), json.at("kind").get<std::string>());
  const Scale scale = ScaleFromJson(json);
  if (kind == kKindNames.end() || !(scale.deviation > 0))
    return Invalid("a column is of an unknown kind, or has no spread");
  KVTRAIN_ASSIGN(const DecimalMark mark, ParseDecimalMark(json.value("decimal", "")));
  return Column{.name = json.at("name"),
                .kind = static_cast<Column::Kind>(kind - kKindNames.begin()),
                .scale = scale,
                .bounds = BoundsFromJson(json),
                .number_format = {mark, static_cast<char>(json.value("delimiter", int{','})),
                                  json.value("currency", "")},
                .respelled = {json.value("respelled", Ids()), json.value("all_respelled", false)},
                .recurring_values = json.value("recurring_values", uint64_t{0}),
                .sample_ids = json.value("sample_ids", Ids())};
}

}  // namespace

Schema::Schema(std::vector<Column> columns, std::string label,
               std::vector<std::string> file_columns, int rules)
    : columns_(std::move(columns)),
      seeds_(SeedsOf(names(), rules)),
      label_(std::move(label)),
      file_columns_(std::move(file_columns)),
      rules_(rules) {}

absl::Status Schema::Encode(std::span<const absl::string_view> cells,
                            std::span<const size_t> indices, std::span<const DecimalMark> marks,
                            Example& example) const {
  std::vector<Feature>& features = example.features;
  features.clear();
  example.numbers.clear();
  for (uint32_t field = 0; field < columns_.size(); ++field) {
    const Column& column = columns_[field];
    const absl::string_view cell = cells[indices[field]];
    const uint64_t seed = seeds_[field];
    const bool missing = IsMissing(cell);
    if (column.kind == Column::Kind::kText) {
      const uint64_t id = missing ? seed : TextId(cell, seed, rules_);
      features.push_back({id, 1, field});
      if (column.respelled.Has(id)) features.push_back({SpellingId(cell, seed), 1, field});
    } else if (missing) {
      features.push_back({seed, 1, field});
      if (column.is_numeric()) example.numbers.push_back(0);
    } else if (column.kind == Column::Kind::kWords) {
      AddWords(cell, seed, rules_, field, features);
    } else {
      const DecimalMark mark = rules_ == kLiteralRules ? DecimalMark::kPlain : marks[field];
      const std::optional<double> number = ReadNumber(cell, mark);
      if (!number) {
        return Invalid("column ", Quoted(column.name), " holds numbers, but ", Quoted(cell), " ",
                       WhyNoNumber(cell, mark));
      }
      AddNumber(column, *number, seed, field, example);
    }
  }
  return absl::OkStatus();
}

std::vector<DecimalMark> Schema::marks() const {
  std::vector<DecimalMark> marks;
  marks.reserve(columns_.size());
  for (const Column& column : columns_) marks.push_back(column.number_format.mark);
  return marks;
}

std::vector<std::string> Schema::names() const {
  std::vector<std::string> names;
  names.reserve(columns_.size());
  for (const Column& column : columns_) names.push_back(column.name);
  return names;
}

size_t Schema::numeric_columns() const {
  return std::count_if(columns_.begin(), columns_.end(),
                       [](const Column& column) { return column.is_numeric(); });
}

std::string Schema::ToJson() const {
  nlohmann::json columns = nlohmann::json::array();
  for (const Column& column : columns_) columns.push_back(ColumnToJson(column));
  return nlohmann::json{{"columns", columns}, {"label", label_}, {"file_columns", file_columns_}}
      .dump();
}

absl::StatusOr<Schema> Schema::FromJson(const std::string& text, int rules) try {
  const auto json = nlohmann::json::parse(text);
  std::vector<Column> columns;
  for (const nlohmann::json& column : json.at("columns")) {
    KVTRAIN_ASSIGN(columns.emplace_back(), ColumnFromJson(column));
  }
  return Schema(std::move(columns), json.at("label"), json.at("file_columns"), rules);
} catch (const nlohmann::json::exception& error) {
  return Invalid("its columns cannot be read: ", error.what());
}

}  // namespace kvtrain

#include "worker/data/tabular/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/time/civil_time.h"
#include "kernels/random.h"
#include "kvstore/base/status.h"
#include "worker/data/number_json.h"
#include "worker/data/tabular/value_ids.h"
#include "worker/data/text/cells.h"

namespace kvtrain {
namespace {

constexpr std::array kKindNames = {"number", "recurring number", "text", "words", "time", "list"};
constexpr std::array kDateOrderNames = {"", "day first", "month first"};

// The hours of a day, the weekdays and the months.
constexpr std::array<double, 3> kCalendarValues = {24, 7, 12};

void AddNumber(const Column& column, double value, uint64_t seed, uint32_t field,
               Example& example) {
  const bool outlier = column.bounds && column.bounds->Excludes(value);
  const double standard = column.Standardised(value);
  uint64_t id = 0;
  if (column.kind == Column::Kind::kRecurringNumber) {
    id = NumberId(value, seed);
  } else {
    id = outlier ? OutlierId(value, seed) : RangeId(value, standard, seed);
  }
  example.features.push_back({id, 1, field});
  example.numbers.push_back(static_cast<float>(standard));
}

void AddCalendar(double seconds, std::span<const Field> fields, uint32_t first, Example& example) {
  const absl::CivilSecond time = absl::CivilSecond(1970) + static_cast<int64_t>(seconds);
  const std::array values = {time.hour(), static_cast<int>(absl::GetWeekday(time)), time.month()};
  for (uint32_t i = 0; i < values.size(); ++i)
    example.features.push_back({NumberId(values[i], fields[first + i].missing_id), 1, first + i});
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
  if (!column.quantiles.empty()) json["quantiles"] = column.quantiles;
  if (column.date_order != DateOrder::kUnknown)
    json["date_order"] = kDateOrderNames[static_cast<size_t>(column.date_order)];
  return json;
}

absl::StatusOr<Column> ColumnFromJson(const nlohmann::json& json) {
  using Ids = std::vector<uint64_t>;
  const auto* kind =
      std::find(kKindNames.begin(), kKindNames.end(), json.at("kind").get<std::string>());
  const auto* order =
      std::find(kDateOrderNames.begin(), kDateOrderNames.end(), json.value("date_order", ""));
  const Scale scale = ScaleFromJson(json);
  if (kind == kKindNames.end() || order == kDateOrderNames.end() || !(scale.deviation > 0))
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
                .sample_ids = json.value("sample_ids", Ids()),
                .quantiles = json.value("quantiles", std::vector<double>()),
                .date_order = static_cast<DateOrder>(order - kDateOrderNames.begin())};
}

}  // namespace

double Column::Standardised(double value) const {
  // Adding 0 makes -0 into 0.
  const double ordinary = (bounds ? bounds->Clip(value) : value) + 0.0;
  return std::clamp(scale.Standardise(ordinary), -kMaxDeviations, kMaxDeviations);
}

absl::StatusOr<double> Column::TimeOf(absl::string_view cell) const {
  if (const std::optional<double> time = ReadTime(cell, date_order)) return *time;
  return Invalid("column ", Quoted(name), " holds times, but ", Quoted(cell), " ",
                 WhyNoTime(cell, date_order));
}

Schema::Schema(std::vector<Column> columns, std::string label,
               std::vector<std::string> file_columns, int rules)
    : columns_(std::move(columns)),
      seeds_(SeedsOf(names(), rules)),
      label_(std::move(label)),
      file_columns_(std::move(file_columns)),
      rules_(rules) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Column::Kind kind = columns_[i].kind;
    const bool is_range = kind == Column::Kind::kNumber || kind == Column::Kind::kTime;
    fields_.push_back({i, seeds_[i], !is_range && kind != Column::Kind::kWords,
                       is_range || kind == Column::Kind::kRecurringNumber});
    for (size_t part = 1; part < columns_[i].fields(); ++part)
      fields_.push_back({i, RandomBits(seeds_[i], part), /*has_key=*/true, /*has_number=*/false});
  }
}

absl::Status Schema::Encode(std::span<const absl::string_view> cells,
                            std::span<const size_t> indices, std::span<const DecimalMark> marks,
                            Example& example, std::span<const double> numbers) const {
  std::vector<Feature>& features = example.features;
  features.clear();
  example.numbers.clear();
  uint32_t field = 0;
  for (size_t i = 0; i < columns_.size(); field += columns_[i++].fields()) {
    const Column& column = columns_[i];
    const uint64_t seed = seeds_[i];
    if (!numbers.empty() && !std::isnan(numbers[indices[i]])) {
      AddNumber(column, numbers[indices[i]], seed, field, example);
      continue;
    }
    const absl::string_view cell = cells[indices[i]];
    const bool missing = IsMissing(cell);
    if (column.kind == Column::Kind::kText) {
      const uint64_t id = missing ? seed : TextId(cell, seed, rules_);
      features.push_back({id, 1, field});
      if (column.respelled.Has(id)) features.push_back({SpellingId(cell, seed), 1, field});
    } else if (missing) {
      for (uint32_t each = field; each < field + column.fields(); ++each)
        features.push_back({fields_[each].missing_id, 1, each});
      if (fields_[field].has_number) example.numbers.push_back(0);
    } else if (column.kind == Column::Kind::kWords) {
      AddWords(cell, seed, rules_, field, features);
    } else if (column.kind == Column::Kind::kList) {
      AddList(cell, seed, field, features);
    } else if (column.kind == Column::Kind::kTime) {
      KVTRAIN_ASSIGN(const double time, column.TimeOf(cell));
      AddNumber(column, column.bounds ? column.bounds->Clip(time) : time, seed, field, example);
      AddCalendar(time, fields_, field + 1, example);
    } else {
      const DecimalMark mark = rules_ == kLiteralRules ? DecimalMark::kPlain : marks[i];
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

void Schema::ChooseCrosses(std::span<const double> distinct, uint64_t records) {
  std::vector<double> keys(fields_.size());
  for (size_t i = 0, field = 0; i < columns_.size(); field += columns_[i++].fields()) {
    if (fields_[field].has_key) keys[field] = distinct[i];
    if (columns_[i].kind == Column::Kind::kTime)
      std::ranges::copy(kCalendarValues, &keys[field + 1]);
  }
  crosses_ = CrossesAmong(keys, static_cast<double>(records));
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

Dataset Schema::EmptyDataset() const {
  const size_t numbers = std::ranges::count_if(fields_, &Field::has_number);
  return {.fields = fields_.size(), .numbers_each = numbers};
}

std::string Schema::ToJson() const {
  nlohmann::json json = {
      {"columns", nlohmann::json::array()}, {"label", label_}, {"file_columns", file_columns_}};
  for (const Column& column : columns_) json["columns"].push_back(ColumnToJson(column));
  if (!crosses_.empty()) json["crosses"] = crosses_;
  return json.dump();
}

absl::StatusOr<Schema> Schema::FromJson(const std::string& text, int rules) try {
  const auto json = nlohmann::json::parse(text);
  std::vector<Column> columns;
  for (const nlohmann::json& column : json.at("columns")) {
    KVTRAIN_ASSIGN(columns.emplace_back(), ColumnFromJson(column));
  }
  Schema schema(std::move(columns), json.at("label"), json.at("file_columns"), rules);
  schema.crosses_ = json.value("crosses", std::vector<Cross>());
  for (const Cross& cross : schema.crosses_) {
    for (const uint32_t field : cross) {
      if (field >= schema.fields_.size() || !schema.fields_[field].has_key)
        return Invalid("a cross has no such column");
    }
  }
  return schema;
} catch (const nlohmann::json::exception& error) {
  return Invalid("its columns cannot be read: ", error.what());
}

}  // namespace kvtrain

#include "worker/data/tabular/schema.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "kernels/random.h"
#include "kvstore/base/status.h"
#include "worker/data/formats/cells.h"

namespace kvtrain {
namespace {

constexpr std::array kKindNames = {"number", "recurring number", "text", "words"};
// In standard deviations. One outlier would otherwise throw the dense layers off.
constexpr double kFurthest = 8;

uint64_t HashText(absl::string_view text, uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

// pandas writes the code 123 as 123.0, in a column that lacks a value.
absl::string_view WithoutZeroFraction(absl::string_view cell) {
  absl::string_view whole = cell;
  return absl::ConsumeSuffix(&whole, ".0") && ParseNumber(whole) ? whole : cell;
}

// Ranges end at each quarter of a standard deviation, and at each quarter between powers of two.
// So both a narrow band of large values and a long tail of counts are told apart.
uint64_t RangeOf(double value, double standard) {
  const uint64_t leading_bits = std::bit_cast<uint64_t>(value) >> 50;
  return leading_bits << 8 | static_cast<uint64_t>(4 * (standard + kFurthest));
}

void AddWords(absl::string_view text, uint64_t seed, uint32_t field,
              std::vector<Feature>& features) {
  const auto in_word = [](char c) { return absl::ascii_isalnum(c) || !absl::ascii_isascii(c); };
  std::string word;
  uint64_t previous = 0;
  for (const char* start = text.begin();
       (start = std::find_if(start, text.end(), in_word)) != text.end(); start += word.size()) {
    word.assign(start, std::find_if_not(start, text.end(), in_word));
    absl::AsciiStrToLower(&word);
    const uint64_t id = HashText(word, seed);
    features.push_back({id, 1, field});
    if (previous != 0) features.push_back({HashText(word, previous), 1, field});
    previous = id;
  }
}

// However long a text is, its features together weigh as much as these many others.
void Normalise(std::span<Feature> words) {
  constexpr double kLength = 4;
  for (Feature& word : words)
    word.value = static_cast<float>(std::min(1.0, kLength / std::sqrt(words.size())));
}

}  // namespace

Schema::Schema(std::vector<Column> columns, std::string label,
               std::vector<std::string> file_columns)
    : columns_(std::move(columns)),
      label_(std::move(label)),
      file_columns_(std::move(file_columns)) {
  for (const Column& column : columns_) seeds_.push_back(HashText(column.name, 0));
}

absl::Status Schema::Encode(std::span<const absl::string_view> cells,
                            std::span<const size_t> places, Example& example) const {
  std::vector<Feature>& features = example.features;
  features.clear();
  example.numbers.clear();
  for (uint32_t field = 0; field < columns_.size(); ++field) {
    const Column& column = columns_[field];
    const absl::string_view cell = cells[places[field]];
    const uint64_t seed = seeds_[field];
    if (IsMissing(cell)) {
      features.push_back({seed, 1, field});
      if (column.is_numeric()) example.numbers.push_back(0);
    } else if (column.kind == Column::Kind::kText) {
      features.push_back({HashText(WithoutZeroFraction(cell), seed), 1, field});
    } else if (column.kind == Column::Kind::kWords) {
      const size_t before = features.size();
      AddWords(cell, seed, field, features);
      Normalise(std::span(features).subspan(before));
    } else if (const std::optional<double> number = ParseNumber(cell)) {
      // Adding 0 makes -0 into 0.
      const double value = *number + 0.0;
      const double standard = std::clamp(column.scale.Standardise(value), -kFurthest, kFurthest);
      const uint64_t key = column.kind == Column::Kind::kNumber ? RangeOf(value, standard)
                                                                : std::bit_cast<uint64_t>(value);
      features.push_back({Scramble(seed ^ Scramble(key + 1)), 1, field});
      example.numbers.push_back(static_cast<float>(standard));
    } else {
      return Invalid("column ", Quoted(column.name), " holds numbers, but ", Quoted(cell), " ",
                     WhyNoNumber(cell));
    }
  }
  return absl::OkStatus();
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
  for (const auto& [name, kind, scale] : columns_) {
    columns.push_back({{"name", name},
                       {"kind", kKindNames[static_cast<size_t>(kind)]},
                       {"mean", scale.mean},
                       {"deviation", scale.deviation}});
  }
  return nlohmann::json{{"columns", columns}, {"label", label_}, {"file_columns", file_columns_}}
      .dump();
}

absl::StatusOr<Schema> Schema::FromJson(const std::string& text) try {
  const auto json = nlohmann::json::parse(text);
  std::vector<Column> columns;
  for (const nlohmann::json& column : json.at("columns")) {
    const auto* kind =
        std::find(kKindNames.begin(), kKindNames.end(), column.at("kind").get<std::string>());
    const Scale scale{column.at("mean"), column.at("deviation")};
    if (kind == kKindNames.end() || !(scale.deviation > 0))
      return Invalid("a column is of an unknown kind, or has no spread");
    columns.push_back(
        {column.at("name"), static_cast<Column::Kind>(kind - kKindNames.begin()), scale});
  }
  return Schema(std::move(columns), json.at("label"), json.at("file_columns"));
} catch (const nlohmann::json::exception& error) {
  return Invalid("its columns cannot be read: ", error.what());
}

}  // namespace kvtrain

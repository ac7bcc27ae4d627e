#include "tools/serve/predict_api.h"

#include <cmath>
#include <deque>
#include <map>

#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "tools/http/json_text.h"
#include "tools/serve/json_request.h"
#include "tools/serve/request_limits.h"
#include "worker/data/text/json_cells.h"

namespace kvtrain::serve {
namespace {

// An absent column is an error, so that a misspelt name cannot pass for a missing value. `lists`
// keeps the texts of the cells that are arrays.
absl::Status AppendCellsOfRow(JsonValue row, const RowEncoder& encoder, std::vector<Cell>& cells,
                              std::deque<std::string>& lists) {
  const std::vector<Column>& columns = encoder.columns();
  if (!row.is_object()) return Invalid("it must be an object, with a member for each column");
  const size_t first = cells.size();
  cells.resize(first + columns.size());
  std::vector<bool> is_given(columns.size());
  size_t next = 0;
  const JsonObject members = row.get_object().value_unsafe();
  for (const auto& [name, value] : members) {
    const bool is_next = next < columns.size() && name == columns[next].name;
    const std::optional<size_t> column = is_next ? next : encoder.FindColumn(name);
    if (!column) continue;
    std::optional<Cell> cell = CellOf(value);
    if (value.is_array() && columns[*column].kind == Column::Kind::kList)
      cell = Cell(std::string_view(lists.emplace_back(SpellJsonList(value))));
    if (!cell) return Invalid(Quoted(name), " must be a string, a number, true, false or null");
    if (is_given[*column]) return Invalid(Quoted(name), " is given twice");
    is_given[*column] = true;
    cells[first + *column] = *cell;
    next = *column + 1;
  }
  const auto absent = std::find(is_given.begin(), is_given.end(), false);
  if (absent == is_given.end()) return absl::OkStatus();
  return Invalid(Quoted(columns[absent - is_given.begin()].name),
                 " is absent; send null for a missing value");
}

absl::Status AppendSparseRow(JsonValue row, const Snapshot& snapshot, Dataset& data) {
  if (!row.is_object())
    return Invalid(R"(it must be an object such as {"7": 0.5}, of ids' values)");
  std::map<uint64_t, double> values;
  const JsonObject members = row.get_object().value_unsafe();
  for (const auto& [name, value] : members) {
    uint64_t id = 0;
    if (!absl::SimpleAtoi({name.data(), name.size()}, &id))
      return Invalid("the id ", Quoted(name), " is not a whole number from 0 to 2^64 - 1");
    const std::optional<double> number = NumberIn(CellOf(value).value_or(Cell()));
    if (!number || std::abs(*number) > std::numeric_limits<float>::max())
      return Invalid("the value of ", Quoted(name), " is not a number that a float holds");
    if (!values.emplace(id, *number).second) return Invalid(Quoted(name), " is given twice");
  }
  Example example;
  for (const auto& [id, value] : values) {
    example.features.push_back({id, static_cast<float>(value), 0});
    example.remainders.push_back(static_cast<float>(value - example.features.back().value));
  }
  if (const auto& scales = snapshot.description().feature_scales) scales->Apply(example);
  data.Append(example);
  return absl::OkStatus();
}

absl::Status AppendImageRow(JsonValue row, Dataset& data) {
  std::vector<Cell> pixels;
  if (!row.is_array() || !AppendFlattened(row.get_array().value_unsafe(), pixels) ||
      pixels.size() != data.width) {
    return Invalid("it must be an array of an image's ", data.width, " values");
  }
  return AppendImages(pixels, data);
}

}  // namespace

absl::Status ReadPredictRequest(const HttpRequest& request, const Snapshot& snapshot,
                                Dataset& data) {
  KVTRAIN_ASSIGN(const JsonObject body, ParseJsonObject(request.body));
  KVTRAIN_ASSIGN(const JsonArray rows, ArrayMember(body, "rows"));
  KVTRAIN_TRY(CheckRowCount("'rows'", rows.size(), snapshot.values_per_prediction()));
  const RowEncoder* const encoder = snapshot.encoder();
  std::vector<Cell> cells;
  std::deque<std::string> lists;
  const auto append = [&](JsonValue row) {
    if (encoder != nullptr) return AppendCellsOfRow(row, *encoder, cells, lists);
    return data.is_sparse() ? AppendSparseRow(row, snapshot, data) : AppendImageRow(row, data);
  };
  size_t index = 0;
  for (const JsonValue row : rows) {
    if (const absl::Status status = append(row); !status.ok())
      return Within(absl::StrCat("row ", index), status);
    ++index;
  }
  return encoder == nullptr ? absl::OkStatus() : encoder->Append(cells, data);
}

HttpResponse PredictResponse(const Predictions& predictions) {
  const std::vector<std::string>& classes = predictions.classes();
  std::string out;
  out.reserve(64 + 64 * predictions.values.size());
  out += R"({"predictions":[)";
  AppendJsonList(predictions.rows(), out, [&](size_t row) {
    out += R"({"prediction":)";
    if (classes.empty()) {
      AppendJsonNumber(predictions.values[row], out);
    } else {
      AppendJsonString(predictions.ClassOf(row), out);
      out += R"(,"probabilities":{)";
      AppendJsonList(classes.size(), out, [&](size_t i) {
        AppendJsonString(classes[i], out);
        AppendJsonNumber(predictions.ProbabilitiesOf(row)[i], out += ':');
      });
      out += '}';
    }
    out += '}';
  });
  absl::StrAppend(&out, R"(],"version":)", predictions.snapshot.origin().version, "}");
  return {.body = std::move(out)};
}

}  // namespace kvtrain::serve

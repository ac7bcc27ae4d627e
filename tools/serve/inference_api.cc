#include "tools/serve/inference_api.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "tools/http/json_text.h"
#include "tools/serve/input_tensor.h"
#include "tools/serve/request_limits.h"

namespace kvtrain::serve {
namespace {

using Output = InferOptions::Output;

// How much of a body with binary tensors is JSON.
constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";
constexpr const char* kImageInput = "image";
// By Output::Kind. Regression has only the first.
constexpr std::array<std::string_view, 2> kOutputNames = {"prediction", "probabilities"};

size_t OutputCount(const Snapshot& snapshot) {
  return snapshot.description().classes.empty() ? 1 : 2;
}

bool IsTextOutput(Output::Kind kind, const Snapshot& snapshot) {
  return kind == Output::Kind::kPrediction && !snapshot.description().classes.empty();
}

// Leaves the object open. `rows` is -1 in metadata.
void AppendOutputStart(Output::Kind kind, const Snapshot& snapshot, int64_t rows,
                       std::string& out) {
  absl::StrAppend(&out, R"({"name":")", kOutputNames[static_cast<size_t>(kind)].data(),
                  R"(","datatype":")", IsTextOutput(kind, snapshot) ? "BYTES" : "FP64",
                  R"(","shape":[)", rows);
  if (kind == Output::Kind::kProbabilities)
    absl::StrAppend(&out, ",", snapshot.description().classes.size());
  out += ']';
}

void AppendInputsMetadata(const Snapshot& snapshot, std::string& out) {
  if (const RowEncoder* const encoder = snapshot.encoder()) {
    AppendJsonList(encoder->columns().size(), out, [&](size_t i) {
      const Column& column = encoder->columns()[i];
      AppendJsonString(column.name, out += R"({"name":)");
      absl::StrAppend(&out, R"(,"datatype":")", column.is_numeric() ? "FP64" : "BYTES",
                      R"(","shape":[-1]})");
    });
  } else if (!snapshot.empty_dataset().is_sparse()) {
    absl::StrAppend(&out, R"({"name":")", kImageInput, R"(","datatype":"UINT8","shape":[-1,)",
                    snapshot.empty_dataset().width, "]}");
  }
}

// The model's inputs, in its own order. Others are ignored, as a file's other columns are.
class ModelInputs {
 public:
  explicit ModelInputs(const Snapshot& snapshot)
      : snapshot_(snapshot),
        encoder_(snapshot.encoder()),
        values_(encoder_ == nullptr ? 1 : encoder_->columns().size()) {}

  absl::Status Add(std::string_view name, JsonObject input, absl::string_view& binary) {
    KVTRAIN_ASSIGN(const InputTensor tensor, InputTensor::Read(input, binary));
    const std::optional<size_t> index = IndexOf(name);
    if (!index) return absl::OkStatus();
    if (values_[*index]) return Invalid("it is given twice");
    const size_t row_size = encoder_ == nullptr ? snapshot_.empty_dataset().width : 1;
    if (tensor.row_size() != row_size)
      return Invalid("'shape' has rows of ", tensor.row_size(), " values, not of ", row_size);
    KVTRAIN_TRY(CheckRowCount("it", tensor.rows(), snapshot_.values_per_prediction()));
    if (rows_.value_or(tensor.rows()) != tensor.rows())
      return Invalid("it has ", tensor.rows(), " rows, but the inputs before it have ", *rows_);
    rows_ = tensor.rows();
    KVTRAIN_ASSIGN(values_[*index], tensor.Values());
    return absl::OkStatus();
  }

  absl::Status AppendTo(Dataset& data) const {
    std::vector<Cell> cells;
    for (size_t i = 0; i < values_.size(); ++i) {
      const std::optional<std::vector<Cell>>& input = values_[i];
      const std::string name = encoder_ == nullptr ? kImageInput : encoder_->columns()[i].name;
      if (!input) return Invalid("'inputs' lacks ", Quoted(name));
      if (encoder_ == nullptr) return Within("input " + Quoted(name), AppendImages(*input, data));
      cells.resize(input->size() * values_.size());
      for (size_t row = 0; row < input->size(); ++row)
        cells[row * values_.size() + i] = (*input)[row];
    }
    return encoder_->Append(cells, data);
  }

 private:
  std::optional<size_t> IndexOf(std::string_view name) const {
    if (encoder_ != nullptr) return encoder_->FindColumn(name);
    return name == kImageInput ? std::optional<size_t>(0) : std::nullopt;
  }

  const Snapshot& snapshot_;
  const RowEncoder* const encoder_;
  std::vector<std::optional<std::vector<Cell>>> values_;
  std::optional<size_t> rows_;
};

bool FlagAmongParameters(JsonObject object, const char* name, bool otherwise) {
  bool flag = false;
  return object["parameters"][name].get(flag) == simdjson::SUCCESS ? flag : otherwise;
}

// Calls read(name, entry) for each entry of an array of named objects.
template <typename Read>
absl::Status ForEachNamed(JsonObject body, const char* array, const char* noun, Read read) {
  KVTRAIN_ASSIGN(const JsonArray entries, ArrayMember(body, array));
  size_t index = 0;
  for (const JsonValue value : entries) {
    JsonObject entry;
    if (value.get(entry) != simdjson::SUCCESS)
      return Invalid(array, "[", index, "] must be an object");
    const absl::StatusOr<std::string_view> name = StringMember(entry, "name");
    if (!name.ok()) return Within(absl::StrCat(array, "[", index, "]"), name.status());
    if (const absl::Status status = read(*name, entry); !status.ok())
      return Within(absl::StrCat(noun, " ", Quoted(*name)), status);
    ++index;
  }
  return absl::OkStatus();
}

absl::StatusOr<InferOptions> ReadInferOptions(JsonObject body, const Snapshot& snapshot) {
  InferOptions options;
  if (FindMember(body, "id")) {
    KVTRAIN_ASSIGN(options.id, StringMember(body, "id"));
  }
  const bool all_binary = FlagAmongParameters(body, "binary_data_output", false);
  const auto names = std::span(kOutputNames).first(OutputCount(snapshot));
  const auto add = [&](std::string_view name, JsonObject output) {
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) return Invalid("the model has no such output");
    const auto kind = static_cast<Output::Kind>(found - names.begin());
    if (std::ranges::count(options.outputs, kind, &Output::kind) > 0)
      return Invalid("it is asked for twice");
    if (output["parameters"]["classification"].error() == simdjson::SUCCESS)
      return Invalid("'classification' is not supported; 'prediction' is the likeliest class");
    options.outputs.push_back({kind, FlagAmongParameters(output, "binary_data", all_binary)});
    return absl::OkStatus();
  };
  if (FindMember(body, "outputs")) KVTRAIN_TRY(ForEachNamed(body, "outputs", "output", add));
  if (!options.outputs.empty()) return options;
  for (size_t i = 0; i < names.size(); ++i)
    options.outputs.push_back({static_cast<Output::Kind>(i), all_binary});
  return options;
}

void AppendJsonOutput(bool is_text, const Predictions& predictions, std::string& out) {
  if (is_text) {
    return AppendJsonList(predictions.rows(), out,
                          [&](size_t row) { AppendJsonString(predictions.ClassOf(row), out); });
  }
  AppendJsonList(predictions.values.size(), out,
                 [&](size_t i) { AppendJsonNumber(predictions.values[i], out); });
}

void AppendBinaryOutput(bool is_text, const Predictions& predictions, std::string& out) {
  if (!is_text) {
    out.append(reinterpret_cast<const char*>(predictions.values.data()),
               predictions.values.size_bytes());
    return;
  }
  for (size_t row = 0; row < predictions.rows(); ++row) {
    const std::string& name = predictions.ClassOf(row);
    const auto length = static_cast<uint32_t>(name.size());
    out.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(name);
  }
}

}  // namespace

HttpResponse ServerMetadataResponse() {
  return {.body = R"({"name":"kvtrain","version":")" KVTRAIN_VERSION
                  R"(","extensions":["binary_tensor_data"]})"};
}

HttpResponse ModelMetadataResponse(const std::string& model, const Snapshot& snapshot) {
  std::string out = R"({"name":)";
  AppendJsonString(model, out);
  absl::StrAppend(&out, R"(,"versions":[")", snapshot.origin().version,
                  R"("],"platform":"kvtrain","inputs":[)");
  AppendInputsMetadata(snapshot, out);
  out += R"(],"outputs":[)";
  AppendJsonList(snapshot.CheckPredicts().ok() ? OutputCount(snapshot) : 0, out, [&](size_t i) {
    AppendOutputStart(static_cast<Output::Kind>(i), snapshot, -1, out);
    out += '}';
  });
  out += R"(],"classes":[)";
  const std::vector<std::string>& classes = snapshot.description().classes;
  AppendJsonList(classes.size(), out, [&](size_t i) { AppendJsonString(classes[i], out); });
  return {.body = out + "]}"};
}

absl::StatusOr<InferOptions> ReadInferRequest(const HttpRequest& request, const Snapshot& snapshot,
                                              Dataset& data) {
  if (snapshot.encoder() == nullptr && data.is_sparse())
    return Invalid("a model of LibSVM data has no named inputs; send its rows to /predict");
  const absl::string_view whole = request.body;
  size_t json_bytes = whole.size();
  if (const auto length = request.Header(kJsonLengthHeader);
      length && (!absl::SimpleAtoi(*length, &json_bytes) || json_bytes > whole.size())) {
    return Invalid(kJsonLengthHeader, " must be a number up to the body's ", whole.size());
  }
  KVTRAIN_ASSIGN(const JsonObject body, ParseJsonObject(whole.substr(0, json_bytes)));
  absl::string_view binary = whole.substr(json_bytes);
  ModelInputs inputs(snapshot);
  KVTRAIN_TRY(ForEachNamed(body, "inputs", "input", [&](std::string_view name, JsonObject input) {
    return inputs.Add(name, input, binary);
  }));
  if (!binary.empty())
    return Invalid("no input's 'binary_data_size' has the last ", binary.size(), " bytes");
  KVTRAIN_TRY(inputs.AppendTo(data));
  return ReadInferOptions(body, snapshot);
}

HttpResponse InferResponse(const std::string& model, const InferOptions& options,
                           const Predictions& predictions) {
  const Snapshot& snapshot = predictions.snapshot;
  std::string out = R"({"model_name":)";
  AppendJsonString(model, out);
  absl::StrAppend(&out, R"(,"model_version":")", snapshot.origin().version, "\"");
  if (options.id) AppendJsonString(*options.id, out += R"(,"id":)");
  out += R"(,"outputs":[)";
  std::string binary;
  AppendJsonList(options.outputs.size(), out, [&](size_t i) {
    const auto [kind, is_binary] = options.outputs[i];
    AppendOutputStart(kind, snapshot, static_cast<int64_t>(predictions.rows()), out);
    if (is_binary) {
      const size_t before = binary.size();
      AppendBinaryOutput(IsTextOutput(kind, snapshot), predictions, binary);
      absl::StrAppend(&out, R"(,"parameters":{"binary_data_size":)", binary.size() - before, "}}");
    } else {
      AppendJsonOutput(IsTextOutput(kind, snapshot), predictions, out += R"(,"data":[)");
      out += "]}";
    }
  });
  out += "]}";
  if (std::ranges::none_of(options.outputs, &Output::is_binary)) return {.body = std::move(out)};
  return {.body = out + binary,
          .content_type = "application/octet-stream",
          .headers = {{kJsonLengthHeader, absl::StrCat(out.size())}}};
}

}  // namespace kvtrain::serve

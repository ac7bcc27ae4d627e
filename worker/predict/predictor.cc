#include "worker/predictor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "kvstore/base/status.h"
#include "worker/predict/exported_model.h"

namespace kvtrain {

absl::StatusOr<Predictor> Predictor::open(const std::string& path) {
  KVTRAIN_ASSIGN(std::shared_ptr<const ExportedModel> model, ExportedModel::Open(path));
  return Predictor(std::move(model));
}

const std::vector<std::string>& Predictor::classes() const { return model_->description().classes; }

std::vector<std::string> Predictor::columns() const {
  const std::optional<Schema>& schema = model_->description().schema;
  return schema ? schema->names() : std::vector<std::string>();
}

Predictor::Predictions Predictor::predict(std::span<const Row> rows) const {
  const std::optional<Schema>& schema = model_->description().schema;
  if (!schema) return Invalid("the model was not trained on a table");
  std::vector<size_t> indices(schema->columns().size());
  std::iota(indices.begin(), indices.end(), 0);
  std::vector<absl::string_view> cells(indices.size());
  const std::vector<DecimalMark> marks = schema->marks();
  Dataset data = model_->empty_dataset();
  for (Example example; const Row& row : rows) {
    if (row.size() != cells.size())
      return Invalid("row ", data.size(), " has ", row.size(), " cells, not ", cells.size());
    std::transform(row.begin(), row.end(), cells.begin(),
                   [](const std::string& cell) { return absl::StripAsciiWhitespace(cell); });
    if (const absl::Status status = schema->Encode(cells, indices, marks, example); !status.ok()) {
      return Within(absl::StrCat("row ", data.size()), status);
    }
    data.Append(example);
  }
  return model_->Predict(data);
}

Predictor::Predictions Predictor::predict(std::span<const Features> examples) const {
  Dataset data = model_->empty_dataset();
  if (!data.is_sparse() || model_->description().schema)
    return Invalid("the model was not trained on LibSVM data");
  const std::optional<FeatureScales>& scales = model_->description().feature_scales;
  for (const Features& features : examples) {
    Example example;
    for (const auto& [id, value] : features) {
      if (!std::isfinite(value))
        return Invalid("example ", data.size(), ": the value of id ", id, " is not finite");
      example.features.push_back({id, value, 0});
    }
    if (scales) scales->Apply(example);
    data.Append(example);
  }
  return model_->Predict(data);
}

Predictor::Predictions Predictor::predict(std::span<const uint8_t> images) const {
  Dataset data = model_->empty_dataset();
  if (data.is_sparse()) return Invalid("the model was not trained on images");
  if (images.size() % data.width != 0)
    return Invalid(images.size(), " values are not whole images of ", data.width);
  data.pixels.assign(images.begin(), images.end());
  data.labels.resize(images.size() / data.width);
  return model_->Predict(data);
}

}  // namespace kvtrain

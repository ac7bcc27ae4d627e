#include "worker/predictor.h"

#include <cmath>

#include "kvstore/base/status.h"
#include "worker/predict/job_follower.h"

namespace kvtrain {

absl::StatusOr<Predictor> Predictor::open(const std::string& path) {
  KVTRAIN_ASSIGN(std::shared_ptr<const Snapshot> model,
                 OpenSnapshot(path, [](const std::string& /*warning*/) {}));
  return Predictor(std::move(model));
}

uint64_t Predictor::version() const { return model_->origin().version; }

const std::vector<std::string>& Predictor::classes() const { return model_->description().classes; }

std::vector<std::string> Predictor::columns() const {
  const std::optional<Schema>& schema = model_->description().schema;
  return schema ? schema->names() : std::vector<std::string>();
}

std::optional<size_t> Predictor::find_column(std::string_view name) const {
  return model_->encoder() == nullptr ? std::nullopt : model_->encoder()->FindColumn(name);
}

Predictor::Predictions Predictor::predict(std::span<const Row> rows) const {
  const size_t width = columns().size();
  std::vector<Cell> cells;
  for (size_t i = 0; i < rows.size() && width > 0; ++i) {
    if (rows[i].size() != width)
      return Invalid("row ", i, " has ", rows[i].size(), " cells, not ", width);
    for (const std::string& text : rows[i]) cells.emplace_back(std::string_view(text));
  }
  return predict(std::span<const Cell>(cells));
}

Predictor::Predictions Predictor::predict(std::span<const Cell> cells) const {
  KVTRAIN_TRY(model_->CheckPredicts());
  if (model_->encoder() == nullptr) return Invalid("the model was not trained on a table");
  Dataset data = model_->empty_dataset();
  KVTRAIN_TRY(model_->encoder()->Append(cells, data));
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
  KVTRAIN_TRY(model_->CheckPredicts());
  Dataset data = model_->empty_dataset();
  if (data.is_sparse()) return Invalid("the model was not trained on images");
  if (images.size() % data.width != 0)
    return Invalid(images.size(), " values are not whole images of ", data.width);
  data.pixels.assign(images.begin(), images.end());
  data.labels.resize(images.size() / data.width);
  return model_->Predict(data);
}

std::map<std::string, size_t> Predictor::tables() const {
  std::map<std::string, size_t> widths;
  for (const auto& [name, table] : model_->tables()) widths[name] = table.width();
  return widths;
}

absl::StatusOr<std::vector<float>> Predictor::lookup(const std::string& table,
                                                     std::span<const uint64_t> ids) const {
  KVTRAIN_ASSIGN(const MappedTable* found, model_->FindTable(table));
  std::vector<float> rows;
  found->LookUp(ids, rows);
  return rows;
}

}  // namespace kvtrain

#include "worker/train/saved_run.h"

#include <nlohmann/json.hpp>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr const char* kSavedRunMark = "kvtrain_train";
constexpr int kSavedRunVersion = 1;

}  // namespace

absl::StatusOr<std::optional<SavedRun>> SavedRun::FromJson(const std::string& extra) try {
  const auto json = nlohmann::ordered_json::parse(extra);
  if (!json.contains(kSavedRunMark)) return std::nullopt;
  if (json[kSavedRunMark] != kSavedRunVersion)
    return Invalid("the checkpoint needs a newer kvtrain");

  SavedRun run{
      .identity = {json.at("fixed"), json.at("adjustable")},
      .inherits = json.at("inherits"),
      .held_out = json.value("held_out", false),
      .length = {json.contains("epochs") ? json["epochs"] : json.at("adjustable").at("--epochs"),
                 json.value("patience", uint64_t{0})},
      .own_statistics = json.at("statistics")};
  KVTRAIN_ASSIGN(run.position,
                 roll::Position::FromJson(json.at("position"), json.at("fixed").at("--workers")));
  KVTRAIN_ASSIGN(run.description, ModelDescription::FromMetadata(json.at("model_metadata")));
  for (const auto& [name, tensor] : json.at("tensors").items()) {
    run.mean_statistics.push_back(
        {name, tensor.at("shape"), tensor.at("values").get<std::vector<float>>()});
  }
  return run;
} catch (const nlohmann::json::exception& error) {
  return Invalid("the checkpoint's record of its run cannot be read: ", error.what());
}

std::string SavedRun::ToJson() const {
  ModelDescription::Metadata metadata = description.ToMetadata();
  metadata.emplace("kvtrain_format", "1");
  auto tensors = nlohmann::ordered_json::object();
  for (const auto& [name, shape, values] : mean_statistics) {
    tensors[name] = {{"shape", shape}, {"values", std::get<std::vector<float>>(values)}};
  }
  return nlohmann::ordered_json{{kSavedRunMark, kSavedRunVersion},
                                {"position", position.ToJson()},
                                {"fixed", identity.fixed},
                                {"adjustable", identity.adjustable},
                                {"inherits", inherits},
                                {"held_out", held_out},
                                {"epochs", length.epochs},
                                {"patience", length.patience},
                                {"statistics", own_statistics},
                                {"model_metadata", metadata},
                                {"tensors", tensors}}
      .dump();
}

ModelDescription DescribeModel(const Recipe& recipe, const Data& data) {
  ModelDescription description = ModelDescription::Of(recipe.model, data);
  if (recipe.network) {
    description.layers = recipe.network->text;
    description.image = data.train.shape;
  }
  return description;
}

}  // namespace kvtrain

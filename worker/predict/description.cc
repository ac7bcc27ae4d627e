#include "worker/predict/description.h"

#include <nlohmann/json.hpp>

#include "kvstore/base/status.h"

namespace kvtrain {

using Json = nlohmann::json;

ModelDescription ModelDescription::Of(std::string model, const Data& data) {
  return {.model = std::move(model),
          .classes = data.classes,
          .target = data.target,
          .schema = data.schema,
          .rules = data.rules};
}

Preprocessing ModelDescription::ToPreprocessing() const { return {classes, target, schema, rules}; }

ModelDescription::Metadata ModelDescription::ToMetadata() const {
  Metadata metadata = {{"model", model}, {"classes", Json(classes).dump()}};
  if (target)
    metadata["target"] = Json{{"mean", target->mean}, {"deviation", target->deviation}}.dump();
  if (schema) metadata["schema"] = schema->ToJson();
  if (image) {
    metadata["layers"] = layers;
    metadata["image"] = Json{image->channels, image->height, image->width}.dump();
  }
  return metadata;
}

absl::StatusOr<ModelDescription> ModelDescription::FromMetadata(const Metadata& metadata) try {
  const auto format = metadata.find("kvtrain_format");
  if (format == metadata.end() || !metadata.contains("model") || !metadata.contains("classes")) {
    return Invalid("it was not exported by `kvtrain train`");
  }
  if (format->second != "1")
    return Invalid("it has format ", Quoted(format->second), ", which needs a newer kvtrain");

  ModelDescription description{metadata.at("model"), Json::parse(metadata.at("classes"))};
  if (metadata.contains("target")) {
    const Json target = Json::parse(metadata.at("target"));
    description.target = Scale{target.at("mean"), target.at("deviation")};
  }
  if (description.target ? !description.classes.empty() : description.classes.size() < 2) {
    return Invalid("it must have either classes or a target");
  }
  if (metadata.contains("schema")) {
    KVTRAIN_ASSIGN(description.schema, Schema::FromJson(metadata.at("schema")));
  }
  if (metadata.contains("image") && metadata.contains("layers")) {
    const Json image = Json::parse(metadata.at("image"));
    description.image = Shape{image.at(0), image.at(1), image.at(2)};
    description.layers = metadata.at("layers");
  }
  return description;
} catch (const Json::exception& error) {
  return Invalid("its metadata cannot be read: ", error.what());
}

}  // namespace kvtrain

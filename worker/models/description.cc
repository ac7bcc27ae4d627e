#include "worker/models/description.h"

#include <nlohmann/json.hpp>

#include "kvstore/base/status.h"
#include "kvstore/format/row_export.h"

namespace kvtrain {

using Json = nlohmann::json;

// Format 1 has no "rules", and a reader of it would not heed them.
constexpr const char* kModelFormat = "2";

ModelDescription ModelDescription::Of(std::string model, const Data& data) {
  return {.model = std::move(model),
          .classes = data.classes,
          .target = data.target,
          .schema = data.schema,
          .rules = data.rules,
          .feature_scales = data.feature_scales};
}

Preprocessing ModelDescription::ToPreprocessing() const {
  return {classes, target, schema, rules, feature_scales};
}

ModelDescription::Metadata ModelDescription::ToMetadata() const {
  Metadata metadata = {{"kvtrain_format", kModelFormat},
                       {"rules", absl::StrCat(rules)},
                       {"model", model},
                       {"classes", Json(classes).dump()}};
  if (target)
    metadata["target"] = Json{{"mean", target->mean}, {"deviation", target->deviation}}.dump();
  if (schema) metadata["schema"] = schema->ToJson();
  if (feature_scales) metadata["feature_scales"] = feature_scales->ToJson();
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
  if (format->second != "1" && format->second != kModelFormat &&
      format->second != kCompactModelFormat)
    return Invalid("it has format ", Quoted(format->second), ", which needs a newer kvtrain");

  ModelDescription description{metadata.at("model"), Json::parse(metadata.at("classes"))};
  const auto rules = metadata.find("rules");
  description.rules = format->second == "1" ? kLiteralRules : 0;
  if (rules != metadata.end()) description.rules = Json::parse(rules->second);
  if (description.rules < kLiteralRules || description.rules > kReadingRules)
    return Invalid("it reads data by rules that need a newer kvtrain");
  if (metadata.contains("feature_scales")) {
    KVTRAIN_ASSIGN(description.feature_scales,
                   FeatureScales::FromJson(metadata.at("feature_scales")));
  }
  if (metadata.contains("target")) {
    const Json target = Json::parse(metadata.at("target"));
    description.target = Scale{target.at("mean"), target.at("deviation")};
  }
  if (description.target ? !description.classes.empty() : description.classes.size() < 2) {
    return Invalid("it must have either classes or a target");
  }
  if (metadata.contains("schema")) {
    KVTRAIN_ASSIGN(description.schema, Schema::FromJson(metadata.at("schema"), description.rules));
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

// How a model's metadata stores scales and outlier bounds. Reading throws as nlohmann::json does.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "worker/data/number_profile.h"

namespace kvtrain {

inline nlohmann::json ScaleToJson(const Scale& scale, const std::optional<OutlierBounds>& bounds) {
  nlohmann::json json = {{"mean", scale.mean}, {"deviation", scale.deviation}};
  if (bounds) {
    json["fences"] = {bounds->low, bounds->high};
    json["ordinary"] = {bounds->min_ordinary, bounds->max_ordinary};
  }
  return json;
}

inline Scale ScaleFromJson(const nlohmann::json& json) {
  return {json.at("mean"), json.at("deviation")};
}

inline std::optional<OutlierBounds> BoundsFromJson(const nlohmann::json& json) {
  if (!json.contains("fences")) return std::nullopt;
  const nlohmann::json& bounds = json.at("fences");
  const nlohmann::json& ordinary = json.at("ordinary");
  return OutlierBounds{bounds.at(0), bounds.at(1), ordinary.at(0), ordinary.at(1)};
}

}  // namespace kvtrain

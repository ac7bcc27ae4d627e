// How a model's metadata stores scales and fences. Reading throws as nlohmann::json does.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "worker/data/number_profile.h"

namespace kvtrain {

inline nlohmann::json ScaleToJson(const Scale& scale, const std::optional<Fences>& fences) {
  nlohmann::json json = {{"mean", scale.mean}, {"deviation", scale.deviation}};
  if (fences) {
    json["fences"] = {fences->low, fences->high};
    json["ordinary"] = {fences->min_ordinary, fences->max_ordinary};
  }
  return json;
}

inline Scale ScaleFromJson(const nlohmann::json& json) {
  return {json.at("mean"), json.at("deviation")};
}

inline std::optional<Fences> FencesFromJson(const nlohmann::json& json) {
  if (!json.contains("fences")) return std::nullopt;
  const nlohmann::json& fences = json.at("fences");
  const nlohmann::json& ordinary = json.at("ordinary");
  return Fences{fences.at(0), fences.at(1), ordinary.at(0), ordinary.at(1)};
}

}  // namespace kvtrain

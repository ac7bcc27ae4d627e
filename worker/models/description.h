#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/ops/primitive.h"
#include "worker/data/load/data.h"

namespace kvtrain {

// What an exported model needs besides its tensors. It is the metadata of model.safetensors.
struct ModelDescription {
  using Metadata = std::map<std::string, std::string>;

  // All but the layers and the image.
  static ModelDescription Of(std::string model, const Data& data);
  static absl::StatusOr<ModelDescription> FromMetadata(const Metadata& metadata);
  Metadata ToMetadata() const;

  Preprocessing ToPreprocessing() const;
  // The data would not give these rules again, so a run that resumes must inherit them.
  bool has_earlier_rules() const { return rules != kReadingRules; }

  std::string model;
  std::vector<std::string> classes;
  std::optional<Scale> target;
  // For tables.
  std::optional<Schema> schema;
  // For images. The first exports of mlp and linear have neither.
  std::string layers;
  std::optional<Shape> image;
  // The version of the rules by which its data is read.
  int rules = kReadingRules;
  // For LibSVM.
  std::optional<FeatureScales> feature_scales;
};

}  // namespace kvtrain

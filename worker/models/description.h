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

  // Sets every field but `layers` and `image`.
  static ModelDescription Of(std::string model, const Data& data);
  static absl::StatusOr<ModelDescription> FromMetadata(const Metadata& metadata);
  Metadata ToMetadata() const;

  Preprocessing ToPreprocessing() const;
  // Whether an earlier release read the data. Reading it today would give other preprocessing, so
  // a run that resumes must inherit the saved one.
  bool has_earlier_rules() const { return rules != kReadingRules; }

  std::string model;
  std::vector<std::string> classes;
  std::optional<Scale> target;
  // For tabular data.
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

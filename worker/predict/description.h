#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/ops/primitive.h"
#include "worker/data/moments.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// What an exported model needs besides its tensors. It is the metadata of model.safetensors.
struct ModelDescription {
  using Metadata = std::map<std::string, std::string>;

  static absl::StatusOr<ModelDescription> FromMetadata(const Metadata& metadata);
  Metadata ToMetadata() const;

  std::string model;
  std::vector<std::string> classes;
  std::optional<Scale> target;
  // For tables.
  std::optional<Schema> schema;
  // For images. The first exports of mlp and linear have neither.
  std::string layers;
  std::optional<Shape> image;
};

}  // namespace kvtrain

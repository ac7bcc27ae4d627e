// The built-in models, and the settings with which each trains well.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/optimizer.h"
#include "worker/data/load.h"
#include "worker/layers/plan.h"
#include "worker/models/model.h"

namespace kvtrain {

enum class Schedule : uint8_t { kConstant, kCosine };

// What the user chose. The rest comes from the model's defaults.
struct RecipeChoices {
  // A built-in model or a file of layers. By default mlp for images, and linear for sparse
  // examples.
  std::string model;
  std::string optimizer;
  std::string schedule;
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
};

struct Recipe {
  std::string model;
  optim::Optimizer optimizer;
  Schedule schedule = Schedule::kConstant;
  // For images.
  std::optional<NetworkPlan> network;
};

// The mistakes that show before any data is read.
absl::Status CheckChoices(const RecipeChoices& choices);

// One for two classes, and otherwise one a class.
size_t LogitsFor(const Data& data);

absl::StatusOr<Recipe> ChooseRecipe(const RecipeChoices& choices, const Data& data,
                                    size_t batch_size);

absl::StatusOr<std::unique_ptr<Model>> MakeModel(const Recipe& recipe, const ModelContext& context);

}  // namespace kvtrain

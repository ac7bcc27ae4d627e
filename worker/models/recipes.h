// The built-in models, and the settings with which each trains well.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/optimizer.h"
#include "worker/data/load/data.h"
#include "worker/models/factor_plan.h"
#include "worker/models/layers/layer_file.h"
#include "worker/models/model.h"

namespace kvtrain {

// With kRestarts the rate falls to 0 in each epoch, and starts the next a little lower than before.
// So every epoch ends on settled weights, however many there will be.
enum class Schedule : uint8_t { kConstant, kCosine, kRestarts };

const char* NameOf(Schedule schedule);

// What the user chose. The rest comes from the model's defaults.
struct RecipeChoices {
  // A built-in model or a file of layers. By default mlp for images, linear for LibSVM and
  // dcn for tables, or deepfm if they are mostly free text.
  std::string model;
  std::string optimizer;
  std::string schedule;
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::optional<size_t> dim;
  // The more there are, the fewer steps an epoch has.
  size_t workers = 1;
};

struct Recipe {
  std::string model;
  optim::Optimizer optimizer;
  Schedule schedule = Schedule::kConstant;
  // One of these is set: `network` for images, or `factors` for sparse examples.
  std::optional<NetworkPlan> network;
  std::optional<FactorPlan> factors;
  // How long to train without validation data, or on a cosine schedule.
  size_t default_epochs = 10;
  // With validation data: how many epochs without a gain end the run.
  uint64_t patience = 3;
};

// Finds the errors that show before any data is read.
absl::Status CheckChoices(const RecipeChoices& choices);

// One logit for two classes or for regression, and otherwise one for each class.
inline size_t LogitsFor(size_t classes) { return classes <= 2 ? 1 : classes; }

// The layers of mlp, cnn or linear.
std::optional<LayerFile> BuiltInLayers(const std::string& model);

// For each worker.
size_t DefaultBatchSize(const RecipeChoices& choices, const Data& data);

absl::StatusOr<Recipe> ChooseRecipe(const RecipeChoices& choices, const Data& data,
                                    size_t batch_size);

absl::StatusOr<std::unique_ptr<Model>> MakeModel(const Recipe& recipe, const ModelContext& context);

}  // namespace kvtrain

#include "worker/models/recipes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <type_traits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/wire/request_specs.h"
#include "worker/metrics/epoch_history.h"
#include "worker/models/factor_model.h"
#include "worker/models/network_model.h"

namespace kvtrain {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 3> kBuiltInLayers = {{
    {"linear", "layer { dense {} }"},
    {"mlp", R"(layer { dense { units: 256 activation: RELU } }
               layer { dense { units: 128 activation: RELU } }
               layer { dense {} })"},
    {"cnn", R"(layer { conv { channels: 16 kernel: 3 padding: 1 } }
               layer { batch_norm { activation: RELU } }
               layer { max_pool { kernel: 2 } }
               layer { conv { channels: 32 kernel: 3 padding: 1 } }
               layer { batch_norm { activation: RELU } }
               layer { max_pool { kernel: 2 } }
               layer { dense { units: 128 activation: RELU } }
               layer { dropout { rate: 0.25 } }
               layer { dense {} })"},
}};

absl::StatusOr<LayerFile> FindLayers(const std::string& model) {
  if (std::optional<LayerFile> layers = BuiltInLayers(model)) return *layers;
  std::error_code ignored;
  if (blob::IsRemote(model) || std::filesystem::is_regular_file(model, ignored))
    return LayerFile::Read(model);
  return Invalid("unknown model ", Quoted(model),
                 "; use mlp, cnn, linear, fm, deepfm, dlrm, dcn or a file of layers");
}

enum Family : uint8_t { kImages, kSparseLinear, kFactors, kDcn };

// An optimizer, with its learning rate for each family of models.
struct OptimizerDefaults {
  optim::Optimizer optimizer;
  std::array<double, 4> lr;
};

constexpr size_t kDefaultDim = 16;
constexpr size_t kDefaultDcnDim = 8;
constexpr size_t kDefaultBatchSize = 64;

constexpr std::array kScheduleNames = {"constant", "cosine", "restarts"};
// These models soon overfit the rows that few examples touch.
constexpr size_t kDefaultFactorEpochs = 5;

// Adagrad's first step is as long as its rate, however small the gradient. With PyTorch's eps, a
// gradient that should cancel to 0 takes that step on its rounding error.
constexpr double kAdagradEps = 1e-4;

constexpr std::array kOptimizerDefaults = {
    OptimizerDefaults{optim::SGD{.momentum = 0.9}, {0.05, 0.1, 0.02, 0.02}},
    OptimizerDefaults{optim::Adam{}, {0.001, 0.01, 0.002, 0.002}},
    OptimizerDefaults{optim::AdamW{}, {0.001, 0.01, 0.002, 0.002}},
    OptimizerDefaults{optim::Adagrad{.eps = kAdagradEps}, {0.02, 0.1, 0.02, 0.02}},
    OptimizerDefaults{optim::RowAdagrad{.eps = kAdagradEps}, {0.02, 0.1, 0.02, 0.02}},
    OptimizerDefaults{optim::RMSprop{}, {0.001, 0.01, 0.002, 0.001}},
    OptimizerDefaults{optim::Ftrl{.beta = 0.01}, {0.05, 0.3, 0.05, 0.05}},
};

absl::Status Override(absl::string_view name, const char* flag, std::optional<double> value,
                      optim::Optimizer& optimizer) {
  if (!value) return absl::OkStatus();
  bool found = false;
  optim::ForEachSetting(optimizer, [&](const char* setting, auto& field) {
    if (name != setting) return;
    field = static_cast<std::remove_reference_t<decltype(field)>>(*value);
    found = true;
  });
  return found ? absl::OkStatus() : Invalid(NameOf(optimizer), " takes no ", flag);
}

absl::StatusOr<optim::Optimizer> ChooseOptimizer(const RecipeChoices& choices, Family family) {
  const std::string by_default = family == kImages ? "sgd" : family == kDcn ? "adam" : "adagrad";
  const std::string name = choices.optimizer.empty() ? by_default : choices.optimizer;
  const auto* defaults = std::find_if(kOptimizerDefaults.begin(), kOptimizerDefaults.end(),
                                      [&](const OptimizerDefaults& each) {
                                        return absl::EqualsIgnoreCase(name, NameOf(each.optimizer));
                                      });
  if (defaults == kOptimizerDefaults.end()) {
    return Invalid("unknown optimizer ", Quoted(name),
                   "; use sgd, adam, adamw, adagrad, rowadagrad, rmsprop or ftrl");
  }
  optim::Optimizer optimizer = defaults->optimizer;
  optim::LearningRate(optimizer) = choices.lr.value_or(defaults->lr[family]);
  KVTRAIN_TRY(Override("momentum", "--momentum", choices.momentum, optimizer));
  KVTRAIN_TRY(Override("weight_decay", "--weight-decay", choices.weight_decay, optimizer));
  KVTRAIN_TRY(CheckOptimizer(optimizer));
  return optimizer;
}

std::string ChooseModel(const RecipeChoices& choices, const Data& data) {
  if (!choices.model.empty()) return choices.model;
  if (!data.schema) return data.train.is_sparse() ? "linear" : "mlp";
  // dcn has no statistics of words, and learns rare ones slowly.
  const std::vector<Column>& columns = data.schema->columns();
  const auto of_words = std::ranges::count(columns, Column::Kind::kWords, &Column::kind);
  return 2 * of_words >= std::ssize(columns) ? "deepfm" : "dcn";
}

Family FamilyOf(const std::string& model, const Data& data) {
  if (!data.train.is_sparse()) return kImages;
  return model == "linear" ? kSparseLinear : model == "dcn" ? kDcn : kFactors;
}

// With nothing to validate on, dcn must stop before it overfits, which for classes comes after
// about three epochs. A small table needs more, to have enough steps.
void FitLengthOfDcn(size_t steps_per_epoch, bool regress, Recipe& recipe) {
  const size_t steps = std::max<size_t>(steps_per_epoch, 1);
  recipe.default_epochs = std::clamp<size_t>((regress ? 600 : 100) / steps, 3, 50);
  recipe.patience = std::clamp<size_t>(2000 / steps, 2, 6);
}

}  // namespace

const char* NameOf(Schedule schedule) { return kScheduleNames[static_cast<size_t>(schedule)]; }

size_t DefaultBatchSize(const RecipeChoices& choices, const Data& data) {
  const size_t examples = data.TrainingSource()->size() / choices.workers;
  if (FamilyOf(ChooseModel(choices, data), data) != kDcn) return kDefaultBatchSize;
  // An epoch has 32 steps or more, and the batches of a large table are larger still.
  return std::bit_floor(std::clamp<size_t>(
      std::max(std::min<size_t>(examples / 32, 256), examples / 1024), 16, 1024));
}

absl::Status CheckChoices(const RecipeChoices& choices) {
  if (!choices.model.empty() && !FactorPlan::KindNamed(choices.model)) {
    KVTRAIN_ASSIGN(const LayerFile layers, FindLayers(choices.model));
    KVTRAIN_TRY(layers.CheckSyntax());
  }
  if (!choices.schedule.empty() && !absl::c_linear_search(kScheduleNames, choices.schedule)) {
    return Invalid("unknown schedule ", Quoted(choices.schedule),
                   "; use cosine, constant or restarts");
  }
  // The default optimizer for images accepts every setting that has a flag.
  return ChooseOptimizer(choices, kImages).status();
}

std::optional<LayerFile> BuiltInLayers(const std::string& model) {
  for (const auto& [name, text] : kBuiltInLayers) {
    if (model == name) return LayerFile{name, text};
  }
  return std::nullopt;
}

absl::StatusOr<Recipe> ChooseRecipe(const RecipeChoices& choices, const Data& data,
                                    size_t batch_size) {
  KVTRAIN_TRY(CheckChoices(choices));
  const bool sparse = data.train.is_sparse();
  const std::string model = ChooseModel(choices, data);
  const std::optional<FactorPlan::Kind> kind = FactorPlan::KindNamed(model);
  const Family family = FamilyOf(model, data);
  if (sparse && !kind)
    return Invalid(
        model, " trains on IDX images; for this data use --model linear, fm, deepfm, dlrm or dcn");
  if (!sparse && kind && model != "linear")
    return Invalid(model,
                   " trains on tables or LibSVM data; for images use --model mlp, cnn or linear");
  if (choices.dim && family != kFactors && family != kDcn)
    return Invalid("--embedding-dim is for fm, deepfm, dlrm and dcn");

  // The name is saved with the model, whose bytes must not depend on where the file lay.
  Recipe recipe{std::filesystem::path(model).filename()};
  const size_t logits = LogitsFor(data.classes.size());
  if (sparse) {
    KVTRAIN_ASSIGN(
        recipe.factors,
        FactorPlan::Create(*kind, data.train, logits,
                           choices.dim.value_or(family == kDcn ? kDefaultDcnDim : kDefaultDim),
                           data.target, data.schema ? &*data.schema : nullptr));
  } else {
    KVTRAIN_ASSIGN(const LayerFile layers, FindLayers(model));
    KVTRAIN_ASSIGN(recipe.network,
                   layers.Plan(data.train.shape, logits, std::min(batch_size, data.train.size())));
  }
  if (family == kFactors) recipe.default_epochs = kDefaultFactorEpochs;
  if (family == kImages) recipe.patience = kNetworkPatience;
  if (family == kDcn)
    FitLengthOfDcn(data.TrainingSource()->size() / (batch_size * choices.workers),
                   data.target.has_value(), recipe);
  KVTRAIN_ASSIGN(recipe.optimizer, ChooseOptimizer(choices, family));
  recipe.schedule = family == kImages ? Schedule::kCosine
                    : family == kDcn  ? Schedule::kRestarts
                                      : Schedule::kConstant;
  if (!choices.schedule.empty())
    recipe.schedule = static_cast<Schedule>(absl::c_find(kScheduleNames, choices.schedule) -
                                            kScheduleNames.begin());
  return recipe;
}

absl::StatusOr<std::unique_ptr<Model>> MakeModel(const Recipe& recipe,
                                                 const ModelContext& context) {
  return recipe.network ? MakeNetworkModel(context, *recipe.network)
                        : MakeFactorModel(context, *recipe.factors);
}

}  // namespace kvtrain

#include "worker/models/recipes.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/request_specs.h"
#include "worker/models/dense_model.h"
#include "worker/models/sparse_linear.h"

namespace kvtrain {
namespace {

// An optimizer, with its learning rates for images and for sparse examples.
struct Tuning {
  optim::Optimizer optimizer;
  double dense_lr;
  double sparse_lr;
};

// Adagrad's first step is as long as its rate, however small the gradient. With PyTorch's eps, a
// gradient that should cancel to 0 takes that step on its rounding error.
constexpr double kAdagradEps = 1e-4;

constexpr std::array kTunings = {
    Tuning{optim::SGD{.momentum = 0.9}, 0.05, 0.1},
    Tuning{optim::Adam{}, 0.001, 0.01},
    Tuning{optim::AdamW{}, 0.001, 0.01},
    Tuning{optim::Adagrad{.eps = kAdagradEps}, 0.02, 0.1},
    Tuning{optim::RowAdagrad{.eps = kAdagradEps}, 0.02, 0.1},
    Tuning{optim::RMSprop{}, 0.001, 0.01},
    Tuning{optim::Ftrl{.beta = 0.01}, 0.05, 0.3},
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

absl::StatusOr<optim::Optimizer> ChooseOptimizer(const RecipeChoices& choices, bool sparse_data) {
  const std::string usual = sparse_data ? "adagrad" : "sgd";
  const std::string name = choices.optimizer.empty() ? usual : choices.optimizer;
  const auto* tuning = std::find_if(kTunings.begin(), kTunings.end(), [&](const Tuning& each) {
    return absl::EqualsIgnoreCase(name, NameOf(each.optimizer));
  });
  if (tuning == kTunings.end()) {
    return Invalid("unknown optimizer ", Quoted(name),
                   "; use sgd, adam, adamw, adagrad, rowadagrad, rmsprop or ftrl");
  }
  optim::Optimizer optimizer = tuning->optimizer;
  optim::LearningRate(optimizer) =
      choices.lr.value_or(sparse_data ? tuning->sparse_lr : tuning->dense_lr);
  KVTRAIN_TRY(Override("momentum", "--momentum", choices.momentum, optimizer));
  KVTRAIN_TRY(Override("weight_decay", "--weight-decay", choices.weight_decay, optimizer));
  KVTRAIN_TRY(CheckOptimizer(optimizer));
  return optimizer;
}

}  // namespace

absl::Status CheckChoices(const RecipeChoices& choices) {
  if (!choices.model.empty() && choices.model != "mlp" && choices.model != "linear") {
    return Invalid("unknown model ", Quoted(choices.model), "; use mlp or linear");
  }
  if (!choices.schedule.empty() && choices.schedule != "cosine" && choices.schedule != "constant") {
    return Invalid("unknown schedule ", Quoted(choices.schedule), "; use cosine or constant");
  }
  // The default for images takes every setting that there is a flag for.
  return ChooseOptimizer(choices, /*sparse_data=*/false).status();
}

absl::StatusOr<Recipe> ChooseRecipe(const RecipeChoices& choices, bool sparse_data, bool on_gpu) {
  KVTRAIN_TRY(CheckChoices(choices));
  if (sparse_data && choices.model == "mlp") {
    return Invalid("mlp trains on IDX images; for LibSVM data use --model linear");
  }
  if (sparse_data && on_gpu) return Invalid("linear trains on LibSVM data with --device cpu only");

  Recipe recipe{choices.model};
  if (recipe.model.empty()) recipe.model = sparse_data ? "linear" : "mlp";
  KVTRAIN_ASSIGN(recipe.optimizer, ChooseOptimizer(choices, sparse_data));
  const bool cosine = choices.schedule.empty() ? !sparse_data : choices.schedule == "cosine";
  recipe.schedule = cosine ? Schedule::kCosine : Schedule::kConstant;
  return recipe;
}

absl::StatusOr<std::unique_ptr<Model>> MakeModel(const Recipe& recipe,
                                                 const ModelContext& context) {
  if (recipe.model == "mlp") return MakeDenseModel(context, {256, 128});
  return context.width == 0 ? MakeSparseLinear(context) : MakeDenseModel(context, {});
}

}  // namespace kvtrain

// The optimizers that servers run. Names, defaults and update rules are PyTorch's, where it has
// them. In all of them the summed gradient is first multiplied by `rescale_grad`, and then, unless
// `clip_gradient` is 0, each value is limited to that magnitude.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

namespace kvtrain::optim {

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  double rescale_grad = 1;
  double clip_gradient = 0;
};

// On rows, Adam and AdamW place `eps` as torch's SparseAdam does.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  double rescale_grad = 1;
  double clip_gradient = 0;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  double rescale_grad = 1;
  double clip_gradient = 0;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double rescale_grad = 1;
  double clip_gradient = 0;
};

// Adagrad with one accumulator for each row, of its mean squared gradient. On a dense key every
// value is a row of its own.
struct RowAdagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double rescale_grad = 1;
  double clip_gradient = 0;
};

struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  double rescale_grad = 1;
  double clip_gradient = 0;
};

// FTRL-Proximal, with a rate of lr / (beta + sqrt(sum of squared gradients)) for each value. It
// goes on from the current values, so they need not start at 0 and `lr` may change.
struct Ftrl {
  double lr = 0.1;
  double beta = 1;
  double l1 = 0;
  double l2 = 0;
  double rescale_grad = 1;
  double clip_gradient = 0;
};

// The order of the alternatives is part of the protocol.
using Optimizer = std::variant<SGD, Adam, AdamW, Adagrad, RowAdagrad, RMSprop, Ftrl>;

// Calls visit(name, field) for each setting. Their order is part of the protocol.
template <typename AnyOptimizer, typename Visit>
void ForEachSetting(AnyOptimizer& optimizer, Visit visit) {
  std::visit(
      [&](auto& settings) {
#define KVTRAIN_SETTING(name) \
  if constexpr (requires { settings.name; }) visit(#name, settings.name)
        KVTRAIN_SETTING(lr);
        KVTRAIN_SETTING(rescale_grad);
        KVTRAIN_SETTING(clip_gradient);
        KVTRAIN_SETTING(weight_decay);
        KVTRAIN_SETTING(momentum);
        KVTRAIN_SETTING(dampening);
        KVTRAIN_SETTING(nesterov);
        KVTRAIN_SETTING(beta1);
        KVTRAIN_SETTING(beta2);
        KVTRAIN_SETTING(eps);
        KVTRAIN_SETTING(amsgrad);
        KVTRAIN_SETTING(lr_decay);
        KVTRAIN_SETTING(initial_accumulator_value);
        KVTRAIN_SETTING(alpha);
        KVTRAIN_SETTING(centered);
        KVTRAIN_SETTING(beta);
        KVTRAIN_SETTING(l1);
        KVTRAIN_SETTING(l2);
#undef KVTRAIN_SETTING
      },
      optimizer);
}

double& LearningRate(Optimizer& optimizer);

// The class's name, such as "AdamW".
const char* NameOf(const Optimizer& optimizer);

// The optimizer with this index in the variant, with its defaults.
std::optional<Optimizer> OptimizerAt(size_t index);

// Describes the first setting that is out of range, if there is one.
std::optional<std::string> FindInvalidSetting(const Optimizer& optimizer);

}  // namespace kvtrain::optim

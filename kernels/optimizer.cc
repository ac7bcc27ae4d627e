#include "kernels/optimizer.h"

#include <array>
#include <cmath>
#include <sstream>
#include <utility>

namespace kvtrain::optim {
namespace {

constexpr std::array<std::pair<const char*, Optimizer>, std::variant_size_v<Optimizer>> kAll = {{
    {"SGD", SGD{}},
    {"Adam", Adam{}},
    {"AdamW", AdamW{}},
    {"Adagrad", Adagrad{}},
    {"RowAdagrad", RowAdagrad{}},
    {"RMSprop", RMSprop{}},
    {"Ftrl", Ftrl{}},
}};

// The rule that `value` breaks, or null.
const char* BrokenRule(std::string_view name, double value) {
  if (!std::isfinite(value)) return "finite";
  if (value < 0 && name != "rescale_grad") return "at least 0";
  if (value >= 1 && (name == "beta1" || name == "beta2")) return "below 1";
  if (value > 1 && name == "alpha") return "at most 1";
  return nullptr;
}

}  // namespace

double& LearningRate(Optimizer& optimizer) {
  return std::visit([](auto& settings) -> double& { return settings.lr; }, optimizer);
}

const char* NameOf(const Optimizer& optimizer) { return kAll[optimizer.index()].first; }

std::optional<Optimizer> OptimizerAt(size_t index) {
  if (index >= kAll.size()) return std::nullopt;
  return kAll[index].second;
}

std::optional<std::string> FindInvalidSetting(const Optimizer& optimizer) {
  std::optional<std::string> mistake;
  ForEachSetting(optimizer, [&](const char* name, double value) {
    const char* rule = BrokenRule(name, value);
    if (rule == nullptr || mistake) return;
    std::ostringstream text;
    text << NameOf(optimizer) << "'s " << name << " must be " << rule << ", not " << value;
    mistake = text.str();
  });
  const auto* sgd = std::get_if<SGD>(&optimizer);
  if (!mistake && sgd != nullptr && sgd->nesterov && (sgd->momentum == 0 || sgd->dampening != 0)) {
    return "SGD's nesterov needs a momentum and no dampening";
  }
  return mistake;
}

}  // namespace kvtrain::optim

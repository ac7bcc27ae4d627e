#include "worker/models/factor_plan.h"

#include <algorithm>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// DLRM's top MLP has an input for every pair of fields.
constexpr size_t kMaxDlrmFields = 512;
// dcn's statistics take inputs for every class. With more classes it has none, and the crosses are
// fewer the more classes there are.
constexpr size_t kMaxClassesWithStatistics = 16;
constexpr size_t kMaxCrossInputs = 132;

void PlanInputsOfDcn(const Schema& schema, FactorPlan& plan) {
  plan.bins.emplace(schema);
  plan.numbers *= 2;
  if (plan.outputs > kMaxClassesWithStatistics) return;
  for (uint32_t field = 0; field < plan.fields; ++field) {
    const Field& each = schema.fields()[field];
    if (each.has_key) plan.keyed_fields.push_back({field, each.has_number});
  }
  plan.crosses = schema.crosses();
  plan.crosses.resize(std::min(plan.crosses.size(), kMaxCrossInputs / plan.statistics_width()));
}

}  // namespace

std::optional<FactorPlan::Kind> FactorPlan::KindNamed(const std::string& model) {
  if (model == "linear") return Kind::kLinear;
  if (model == "fm") return Kind::kFm;
  if (model == "deepfm") return Kind::kDeepFm;
  if (model == "dlrm") return Kind::kDlrm;
  if (model == "dcn") return Kind::kDcn;
  return std::nullopt;
}

absl::StatusOr<FactorPlan> FactorPlan::Create(Kind kind, const Dataset& data, size_t outputs,
                                              size_t dim, std::optional<Scale> target,
                                              const Schema* schema) {
  if (kind == Kind::kDlrm && data.fields > kMaxDlrmFields) {
    return Invalid("dlrm takes at most ", kMaxDlrmFields, " columns, not ", data.fields,
                   "; use deepfm");
  }
  FactorPlan plan{kind,  data.fields, data.numbers_each, outputs, kind == Kind::kLinear ? 0 : dim,
                  target};
  if (kind == Kind::kDcn && schema != nullptr) PlanInputsOfDcn(*schema, plan);
  return plan;
}

}  // namespace kvtrain

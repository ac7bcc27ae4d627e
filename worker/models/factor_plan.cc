#include "worker/models/factor_plan.h"

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// DLRM's top MLP has an input for every pair of fields.
constexpr size_t kMaxDlrmFields = 512;

}  // namespace

std::optional<FactorPlan::Kind> FactorPlan::KindNamed(const std::string& model) {
  if (model == "linear") return Kind::kLinear;
  if (model == "fm") return Kind::kFm;
  if (model == "deepfm") return Kind::kDeepFm;
  if (model == "dlrm") return Kind::kDlrm;
  return std::nullopt;
}

absl::StatusOr<FactorPlan> FactorPlan::Create(Kind kind, const Dataset& data, size_t outputs,
                                              size_t dim, std::optional<Scale> target) {
  if (kind == Kind::kDlrm && data.fields > kMaxDlrmFields) {
    return Invalid("dlrm takes at most ", kMaxDlrmFields, " columns, not ", data.fields,
                   "; use deepfm");
  }
  return FactorPlan{kind,  data.fields, data.numbers_each, outputs, kind == Kind::kLinear ? 0 : dim,
                    target};
}

}  // namespace kvtrain

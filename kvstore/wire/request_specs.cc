#include "kvstore/wire/request_specs.h"

#include <cmath>
#include <type_traits>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

absl::StatusOr<optim::Optimizer> ReadOptimizer(const proto::Optimizer& in) {
  std::optional<optim::Optimizer> optimizer = optim::OptimizerAt(in.kind());
  if (!optimizer) return Invalid("unknown optimizer ", in.kind());
  int count = 0;
  optim::ForEachSetting(*optimizer, [&](const char* /*name*/, auto& setting) {
    using Type = std::remove_reference_t<decltype(setting)>;
    if (count < in.settings_size()) setting = static_cast<Type>(in.settings(count));
    ++count;
  });
  if (count != in.settings_size()) {
    return Invalid(NameOf(*optimizer), " has ", count, " settings, not ", in.settings_size());
  }
  KVTRAIN_TRY(CheckOptimizer(*optimizer));
  return *optimizer;
}

}  // namespace

void ToProto(const PushSpec& push, proto::Push& out) {
  out.set_has_gradient(push.has_gradient);
  if (push.weight) out.set_weight(*push.weight);
  out.set_encoding(static_cast<proto::Encoding>(push.codec.encoding));
  out.set_positive_threshold(push.codec.positive);
  out.set_negative_threshold(push.codec.negative);
  out.set_staged(push.staged);
  out.set_drops_residual(push.drops_residual);
  if (push.scale != 1) out.set_scale(push.scale);
  if (!push.optimizer) return;
  proto::Optimizer& optimizer = *out.mutable_optimizer();
  optimizer.set_kind(static_cast<uint32_t>(push.optimizer->index()));
  optim::ForEachSetting(*push.optimizer,
                        [&](const char* /*name*/, double value) { optimizer.add_settings(value); });
}

void ToProto(const PullSpec& pull, proto::Pull& out) {
  out.set_subject(pull.subject);
  out.set_encoding(static_cast<proto::Encoding>(pull.encoding));
}

absl::StatusOr<PushSpec> FromProto(const proto::Push& push) {
  PushSpec spec;
  spec.has_gradient = push.has_gradient();
  if (push.has_weight()) spec.weight = push.weight();
  KVTRAIN_ASSIGN(spec.codec.encoding, FromProto(push.encoding()));
  spec.codec.positive = push.positive_threshold();
  spec.codec.negative = push.negative_threshold();
  spec.staged = push.staged();
  spec.drops_residual = push.drops_residual();
  if (push.has_scale()) spec.scale = push.scale();
  if (push.has_optimizer()) {
    KVTRAIN_ASSIGN(spec.optimizer, ReadOptimizer(push.optimizer()));
  }
  return spec;
}

absl::StatusOr<PullSpec> FromProto(const proto::Pull& pull) {
  if (!proto::Pull::Subject_IsValid(pull.subject())) return Invalid("unknown subject of a pull");
  KVTRAIN_ASSIGN(const Encoding encoding, FromProto(pull.encoding()));
  return PullSpec{pull.subject(), encoding};
}

absl::StatusOr<Encoding> FromProto(proto::Encoding encoding) {
  if (!proto::Encoding_IsValid(encoding)) return Invalid("unknown encoding ", encoding);
  return static_cast<Encoding>(encoding);
}

absl::Status CheckOptimizer(const optim::Optimizer& optimizer) {
  const std::optional<std::string> mistake = optim::FindMistake(optimizer);
  return mistake ? Invalid(*mistake) : absl::OkStatus();
}

absl::Status CheckThresholds(float positive, float negative) {
  if (positive > 0 && negative < 0 && std::isfinite(positive) && std::isfinite(negative)) {
    return absl::OkStatus();
  }
  return Invalid("2bit needs finite thresholds above and below 0, not ", positive, " and ",
                 negative);
}

absl::Status CheckEncoding(const KeyLayout& layout, Encoding encoding) {
  if (layout.doubles() == (encoding == Encoding::kFloat64) &&
      (layout.is_dense() || !HasResidual(encoding)) &&
      (layout.is_table() || encoding != Encoding::kTernaryRow)) {
    return absl::OkStatus();
  }
  return Invalid(layout.Label(), " cannot travel as ",
                 proto::Encoding_Name(static_cast<proto::Encoding>(encoding)));
}

absl::Status CheckPush(const KeyLayout& layout, const PushSpec& push) {
  // The bound keeps the sum of all workers' weights finite.
  if (push.weight && !(*push.weight >= 0 && *push.weight <= 1e300)) {
    return Invalid(layout.Label(), ": a weight must be finite and at least 0, not ", *push.weight);
  }
  if (!std::isfinite(push.scale)) {
    return Invalid(layout.Label(), ": a scale must be finite, not ", push.scale);
  }
  if (!layout.is_sync() && !push.optimizer) {
    return Invalid(layout.Label(), " needs an optimizer, because its pushes are applied singly");
  }
  if (push.codec.encoding == Encoding::kTwoBit) {
    KVTRAIN_TRY(CheckThresholds(push.codec.positive, push.codec.negative));
  }
  return CheckEncoding(layout, push.codec.encoding);
}

absl::Status CheckPull(const KeyLayout& layout, const PullSpec& pull) {
  if (pull.encoding == Encoding::kTwoBit || pull.encoding == Encoding::kTernaryRow) {
    return Invalid("that encoding is for pushes only");
  }
  if (layout.is_dense() && pull.subject != proto::Pull::VALUES) {
    return Invalid(layout.Label(), " has no rows");
  }
  return CheckEncoding(layout, pull.encoding);
}

}  // namespace kvtrain

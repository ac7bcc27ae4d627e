#include "kvstore/wire/request_specs.h"

#include <array>
#include <cmath>
#include <type_traits>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

// On the stack, since every change of the learning rate compares settings.
auto SettingsOf(const optim::Optimizer& optimizer) {
  std::array<double, sizeof(optim::Optimizer) / sizeof(double)> settings{};
  size_t count = 0;
  optim::ForEachSetting(optimizer,
                        [&](const char* /*name*/, double value) { settings.at(count++) = value; });
  return settings;
}

}  // namespace

absl::StatusOr<OptimizerSetting> FromProto(const proto::Optimizer& in) {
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
  return OptimizerSetting{*optimizer, in.revision()};
}

void ToProto(const OptimizerSetting& setting, proto::Optimizer& out) {
  out.set_kind(static_cast<uint32_t>(setting.optimizer.index()));
  out.set_revision(setting.revision);
  optim::ForEachSetting(setting.optimizer,
                        [&](const char* /*name*/, double value) { out.add_settings(value); });
}

void ToProto(const Codec& codec, proto::Codec& out) {
  out.set_encoding(static_cast<proto::Encoding>(codec.encoding));
  out.set_positive_threshold(codec.positive);
  out.set_negative_threshold(codec.negative);
}

absl::StatusOr<Codec> FromProto(const proto::Codec& codec) {
  KVTRAIN_ASSIGN(const Encoding encoding, FromProto(codec.encoding()));
  return Codec{encoding, codec.positive_threshold(), codec.negative_threshold()};
}

void ToProto(const PushSpec& push, proto::Push& out) {
  out.set_has_gradient(push.has_gradient);
  if (push.weight) out.set_weight(*push.weight);
  out.set_encoding(static_cast<proto::Encoding>(push.codec.encoding));
  out.set_positive_threshold(push.codec.positive);
  out.set_negative_threshold(push.codec.negative);
  out.set_staged(push.staged);
  out.set_drops_residual(push.drops_residual);
  if (push.scale != 1) out.set_scale(push.scale);
  out.set_measures(push.measures);
  out.set_shares_codec(push.shares_codec);
  if (push.optimizer) ToProto({*push.optimizer, push.optimizer_revision}, *out.mutable_optimizer());
}

void ToProto(const PullSpec& pull, proto::Pull& out) {
  out.set_subject(pull.subject);
  out.set_encoding(static_cast<proto::Encoding>(pull.encoding));
  out.set_wants_codec(pull.wants_codec);
  if (pull.after) out.set_after(*pull.after);
  out.set_limit(pull.limit);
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
  spec.measures = push.measures();
  spec.shares_codec = push.shares_codec();
  if (push.has_optimizer()) {
    KVTRAIN_ASSIGN(const OptimizerSetting setting, FromProto(push.optimizer()));
    spec.optimizer = setting.optimizer;
    spec.optimizer_revision = setting.revision;
  }
  return spec;
}

absl::StatusOr<PullSpec> FromProto(const proto::Pull& pull) {
  if (!proto::Pull::Subject_IsValid(pull.subject())) return Invalid("unknown subject of a pull");
  KVTRAIN_ASSIGN(const Encoding encoding, FromProto(pull.encoding()));
  PullSpec spec{pull.subject(), encoding, pull.wants_codec()};
  if (pull.has_after()) spec.after = pull.after();
  spec.limit = pull.limit();
  return spec;
}

absl::StatusOr<Encoding> FromProto(proto::Encoding encoding) {
  if (!proto::Encoding_IsValid(encoding)) return Invalid("unknown encoding ", encoding);
  return static_cast<Encoding>(encoding);
}

bool SameOptimizer(const optim::Optimizer& a, const optim::Optimizer& b) {
  return a.index() == b.index() && SettingsOf(a) == SettingsOf(b);
}

absl::Status CheckOptimizer(const optim::Optimizer& optimizer) {
  const std::optional<std::string> mistake = optim::FindInvalidSetting(optimizer);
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
      (!layout.table_widths().empty() || encoding != Encoding::kTernaryRow)) {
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
  if (push.measures && !layout.is_sync()) {
    return Invalid(layout.Label(), ": only synchronous rounds can be measured");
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
  using proto::Pull;
  if (pull.subject == Pull::RESIDUAL && !layout.is_dense()) {
    return Invalid(layout.Label(), " has no residual");
  }
  if (pull.subject == Pull::CHANGED_IDS && layout.spec().layout() != proto::KeySpec::ROW_SPARSE) {
    return Invalid(layout.Label(), " is not row-sparse");
  }
  if ((pull.subject == Pull::PRESENCE || pull.subject == Pull::SCAN) && !layout.is_table()) {
    return Invalid(layout.Label(), " is not a table");
  }
  if (pull.subject == Pull::SCAN && pull.limit == 0) return Invalid("a scan needs a limit");
  if (pull.subject == Pull::CHANGED_ROWS && layout.table_widths().empty()) {
    return Invalid(layout.Label(), " is not a table");
  }
  const bool of_all_rows = pull.subject == Pull::ALL_ROWS || pull.subject == Pull::ROW_COUNT ||
                           pull.subject == Pull::OPTIMIZER_STATE;
  if (layout.is_collection() && of_all_rows) {
    return Invalid(layout.Label(), " is read whole only through its tables");
  }
  const bool of_rows = pull.subject == Pull::STORED_VALUES || pull.subject == Pull::ALL_ROWS ||
                       pull.subject == Pull::ROW_COUNT;
  if (layout.is_dense() && of_rows) return Invalid(layout.Label(), " has no rows");
  return CheckEncoding(layout, pull.encoding);
}

absl::Status CheckWrite(const KeyLayout& layout, const proto::Write& write) {
  if (!proto::Write::Subject_IsValid(write.subject())) return Invalid("unknown subject of a write");
  if (write.subject() == proto::Write::RESIDUAL && (!layout.is_dense() || layout.doubles())) {
    return Invalid(layout.Label(), " has no residual");
  }
  if (write.subject() == proto::Write::DELETION && !layout.is_table()) {
    return Invalid(layout.Label(), " is not a table");
  }
  const proto::StateHeader& state = write.state();
  if (!optim::OptimizerAt(state.kind())) return Invalid("unknown optimizer ", state.kind());
  if (state.width() > kMaxStatePerValue * (layout.is_dense() ? 1 : layout.row_width())) {
    return Invalid(layout.Label(), ": no optimizer keeps state of width ", state.width());
  }
  return absl::OkStatus();
}

}  // namespace kvtrain

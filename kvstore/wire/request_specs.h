// What a push or a pull asks for, apart from its values. Clients and servers run the same checks.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/codec.h"
#include "kernels/optimizer.h"
#include "kvstore/wire/key_layout.h"
#include "proto/data.pb.h"

namespace kvtrain {

struct PushSpec {
  bool has_gradient = false;
  std::optional<double> weight;
  Codec codec;
  std::optional<optim::Optimizer> optimizer;
  bool staged = false;
  double scale = 1;
  bool drops_residual = false;
  uint64_t optimizer_revision = 0;
  bool measures = false;
  bool shares_codec = false;
};

// A key's optimizer as one worker has it, and how many times that worker has changed it.
struct OptimizerSetting {
  optim::Optimizer optimizer;
  uint64_t revision = 0;
};

struct PullSpec {
  proto::Pull::Subject subject = proto::Pull::VALUES;
  Encoding encoding = Encoding::kFloat32;
  bool wants_codec = false;
  // For a scan.
  std::optional<int64_t> after;
  uint64_t limit = 0;
};

void ToProto(const PushSpec& push, proto::Push& out);
void ToProto(const PullSpec& pull, proto::Pull& out);
void ToProto(const OptimizerSetting& setting, proto::Optimizer& out);
void ToProto(const Codec& codec, proto::Codec& out);

absl::StatusOr<PushSpec> FromProto(const proto::Push& push);
absl::StatusOr<PullSpec> FromProto(const proto::Pull& pull);
absl::StatusOr<OptimizerSetting> FromProto(const proto::Optimizer& in);
absl::StatusOr<Codec> FromProto(const proto::Codec& codec);
absl::StatusOr<Encoding> FromProto(proto::Encoding encoding);

bool SameOptimizer(const optim::Optimizer& a, const optim::Optimizer& b);

absl::Status CheckOptimizer(const optim::Optimizer& optimizer);
absl::Status CheckThresholds(float positive, float negative);

// Whether the key's values can travel in this form.
absl::Status CheckEncoding(const KeyLayout& layout, Encoding encoding);
absl::Status CheckPush(const KeyLayout& layout, const PushSpec& push);
absl::Status CheckPull(const KeyLayout& layout, const PullSpec& pull);
absl::Status CheckWrite(const KeyLayout& layout, const proto::Write& write);

}  // namespace kvtrain

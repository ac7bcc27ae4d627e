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
};

struct PullSpec {
  proto::Pull::Subject subject = proto::Pull::VALUES;
  Encoding encoding = Encoding::kFloat32;
};

void ToProto(const PushSpec& push, proto::Push& out);
void ToProto(const PullSpec& pull, proto::Pull& out);

absl::StatusOr<PushSpec> FromProto(const proto::Push& push);
absl::StatusOr<PullSpec> FromProto(const proto::Pull& pull);
absl::StatusOr<Encoding> FromProto(proto::Encoding encoding);

absl::Status CheckOptimizer(const optim::Optimizer& optimizer);
absl::Status CheckThresholds(float positive, float negative);

// Whether the key's values can travel in this form.
absl::Status CheckEncoding(const KeyLayout& layout, Encoding encoding);
absl::Status CheckPush(const KeyLayout& layout, const PushSpec& push);
absl::Status CheckPull(const KeyLayout& layout, const PullSpec& pull);

}  // namespace kvtrain

#pragma once

#include <optional>

#include "kvstore/client/operation.h"
#include "kvstore/client/tensor_access.h"

namespace kvtrain {

// An init, push or pull of a dense key, with a part for each chunk.
class DenseOperation final : public Operation {
 public:
  void Start(proto::Request::Action new_action, Key& new_key);

  // The callers have checked the tensors.
  void AddFirstValues(ConstTensor values);
  void AddPull(Tensor out, bool exact);
  // Changes the key's residual, so the operation must then be submitted.
  absl::StatusOr<EncodeCounts> AddPush(const std::optional<ConstTensor>& gradient,
                                       std::optional<double> weight);

  uint64_t ViewVersion(const Part& part) const override;
  absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) override;

 private:
  EncodeCounts EncodePayload(const Codec& codec, ConstTensor values);
  absl::Status Write(const Part& part, const proto::Reply& reply, const Bytes& frame);
  void WriteThroughView(const Part& part, const proto::Reply& reply, Encoding encoding,
                        const Bytes& frame);
  void CountSaving(size_t values, size_t bytes);

  TensorAccess access_;
  Tensor out_;
  bool keeps_view_ = false;
};

}  // namespace kvtrain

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
  // `checksum` is as in PushOptions.
  void AddPull(Tensor out, bool exact, uint64_t* checksum = nullptr);
  // Changes the key's residual, so the operation must then be submitted. A device's gradient is
  // left in `encode`, and gives no counts yet.
  absl::StatusOr<EncodeCounts> AddPush(const std::optional<ConstTensor>& gradient,
                                       std::optional<double> weight);

  uint64_t ViewVersion(const Part& part) const override;
  absl::Status Absorb(const Part& part, const proto::Reply& reply, const Bytes& frame) override;

 private:
  std::byte* PreparePayload(Encoding encoding);
  EncodeCounts EncodeOnHost(const Codec& codec, ConstTensor values, std::byte* out);
  absl::Status Write(const Part& part, const proto::Reply& reply, const Bytes& frame);
  void WriteOnHost(Encoding encoding, const std::byte* encoded, size_t first, size_t count);
  void CountSaving(size_t values, size_t bytes);

  TensorAccess access_;
  Tensor out_;
  // The same, since the strides of `out_` do not outlive the call.
  StridedValues out_values_;
  uint64_t* checksum_ = nullptr;
  bool keeps_view_ = false;
};

}  // namespace kvtrain

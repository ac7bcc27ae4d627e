#include "kvstore/client/dense_operation.h"

#include <algorithm>

#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

Codec PushCodec(const Key& key) {
  const Codec whole{WholeEncoding(key.layout.dtype())};
  if (key.layout.doubles()) return whole;
  const bool narrow_already = key.layout.dtype() != DType::kFloat32;
  const Compression compression = key.compression();
  switch (compression.type) {
    case Compression::Type::kNone:
      break;
    case Compression::Type::kTwoBit:
      return {Encoding::kTwoBit, compression.pos_threshold, compression.neg_threshold};
    case Compression::Type::kTwoBitAuto:
      return key.layout.values() < kMinAutoValues ? whole : Codec{Encoding::kTwoBitAuto};
    case Compression::Type::kBFloat16:
      return narrow_already ? whole : Codec{Encoding::kBFloat16};
    case Compression::Type::kFloat16:
      return narrow_already ? whole : Codec{Encoding::kFloat16};
  }
  return whole;
}

Encoding PullEncoding(const Key& key, bool exact) {
  const Encoding pushed = PushCodec(key).encoding;
  const bool whole = exact || pushed == Encoding::kTwoBit ||
                     (pushed == Encoding::kTwoBitAuto && !key.layout.is_sync());
  return whole ? WholeEncoding(key.layout.dtype()) : pushed;
}

}  // namespace

void DenseOperation::Start(proto::Request::Action new_action, Key& new_key) {
  Reset(new_action, &new_key);
  keeps_view_ = false;
  for (uint64_t chunk = 0; chunk < key->layout.chunks(); ++chunk) {
    parts.push_back({key->layout.PartitionOfChunk(chunk), chunk});
  }
}

void DenseOperation::AddFirstValues(ConstTensor values) {
  EncodePayload({WholeEncoding(values.dtype)}, values);
}

void DenseOperation::AddPull(Tensor out, bool exact) {
  out_ = out;
  pull = PullSpec{.encoding = PullEncoding(*key, exact),
                  .wants_codec = key->follows_job_compression()};
  // Without an optimizer a round's value has nothing to do with the last one's. Another worker
  // may have set one.
  const bool may_be_stepped =
      key->setting || (key->job_compression && !key->layout.spec().reduction());
  if (pull->encoding != Encoding::kTwoBitAuto || !may_be_stepped) return;
  Device& device = DeviceOrHost(out.device);
  if (key->view_versions.empty()) {
    key->view = DeviceArray<float>(device, key->layout.values());
    key->view_versions.resize(key->layout.chunks());
  }
  keeps_view_ = key->view.device() == &device;
}

absl::StatusOr<EncodeCounts> DenseOperation::AddPush(const std::optional<ConstTensor>& gradient,
                                                     std::optional<double> weight) {
  push = key->DescribePush(gradient.has_value(), weight, PushCodec(*key));
  KVTRAIN_TRY(CheckPush(key->layout, *push));
  if (!gradient) return EncodeCounts{};

  if (HasResidual(push->codec.encoding)) {
    Device& device = DeviceOrHost(gradient->device);
    if (key->residual.device() == nullptr) {
      key->residual = DeviceArray<float>(device, key->layout.values());
    }
    if (key->residual.device() != &device) {
      return Invalid(key->layout.Label(), ": compressed gradients must all be on one device");
    }
  }
  const EncodeCounts counts = EncodePayload(push->codec, *gradient);
  KVTRAIN_TRY(CheckDevice(gradient->device));
  return counts;
}

EncodeCounts DenseOperation::EncodePayload(const Codec& codec, ConstTensor values) {
  for (Part& part : parts) {
    part.offset = EncodedBytes(codec.encoding, key->layout.ChunkStart(part.chunk));
    part.bytes = EncodedBytes(codec.encoding, key->layout.ChunkValues(part.chunk));
  }
  const size_t bytes = EncodedBytes(codec.encoding, values.size);
  CountSaving(values.size, bytes);
  std::byte* out = payload.Prepare(bytes, key->arena);
  if (OutgrowsCache(values, codec.encoding, values.size)) {
    cpu::CopyPastCache(values.data, bytes, out);
    return {};
  }
  const void* working = access_.Read(values);
  if (key->layout.doubles()) return cpu::Encode(codec, working, values.size, nullptr, out);
  return DeviceOrHost(values.device)
      .Encode(codec, static_cast<const float*>(working), values.size, key->residual.data(), out);
}

uint64_t DenseOperation::ViewVersion(const Part& part) const {
  return keeps_view_ ? key->view_versions[part.chunk] : 0;
}

absl::Status DenseOperation::Absorb(const Part& part, const proto::Reply& reply,
                                    const Bytes& frame) {
  absl::Status absorbed = Write(part, reply, frame);
  absorbed.Update(FollowCodec(reply));
  // A device only queues its writes, and the caller may look once the last part is in.
  if (open_parts == 1) DeviceOrHost(out_.device).Synchronize();
  absorbed.Update(CheckDevice(out_.device));
  return absorbed;
}

absl::Status DenseOperation::Write(const Part& part, const proto::Reply& reply,
                                   const Bytes& frame) {
  KVTRAIN_ASSIGN(const Encoding encoding, FromProto(reply.encoding()));
  KVTRAIN_TRY(CheckEncoding(key->layout, encoding));
  const size_t count = key->layout.ChunkValues(part.chunk);
  const bool unchanged = reply.difference() && frame.empty();
  if ((!unchanged && frame.size() != EncodedBytes(encoding, count)) ||
      (reply.difference() && ViewVersion(part) == 0)) {
    return absl::DataLossError(key->layout.Label() + ": a server's reply does not fit the chunk");
  }
  CountSaving(count, frame.size());
  if (keeps_view_ && reply.view_version() != 0) {
    WriteThroughView(part, reply, encoding, frame);
  } else {
    access_.Write(encoding, frame.data(), count, out_, key->layout.ChunkStart(part.chunk));
  }
  return absl::OkStatus();
}

void DenseOperation::WriteThroughView(const Part& part, const proto::Reply& reply,
                                      Encoding encoding, const Bytes& frame) {
  const size_t first = key->layout.ChunkStart(part.chunk);
  const size_t count = key->layout.ChunkValues(part.chunk);
  Device& device = *key->view.device();
  float* view = key->view.data() + first;
  if (!frame.empty()) {
    device.Decode({encoding}, frame.data(), count, {.add = reply.difference()}, view);
  }
  key->view_versions[part.chunk] = reply.view_version();

  if (&device == &HostDevice()) {
    access_.Write(Encoding::kFloat32, reinterpret_cast<std::byte*>(view), count, out_, first);
  } else {
    device.Copy(view, count * sizeof(float), static_cast<float*>(out_.data) + first);
  }
}

void DenseOperation::CountSaving(size_t values, size_t bytes) {
  bytes_saved += std::max(values * SizeOf(key->layout.dtype()), bytes) - bytes;
}

}  // namespace kvtrain

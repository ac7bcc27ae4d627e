#include "kvstore/client/dense_operation.h"

#include <algorithm>

#include "kernels/cpu/checksum.h"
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

absl::Status ChunkMisfit(const KeyLayout& layout) {
  return absl::DataLossError(layout.Label() + ": a server's reply does not fit the chunk");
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
  const Encoding whole = WholeEncoding(values.dtype);
  std::byte* out = PreparePayload(whole);
  if (IsOnDevice(values)) return ReadFromDevice(values, whole, out);
  EncodeOnHost({whole}, values, out);
}

void DenseOperation::AddPull(Tensor out, bool exact, uint64_t* checksum) {
  out_ = out;
  out_values_ = ValuesOf(AsConst(out));
  checksum_ = checksum;
  if (IsOnDevice(AsConst(out))) output_device = out.device;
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
  std::byte* out = PreparePayload(push->codec.encoding);
  if (!IsOnDevice(*gradient)) return EncodeOnHost(push->codec, *gradient, out);
  Device& device = *gradient->device;
  encode = {&device, push->codec,
            device.Encode(push->codec, ValuesOf(*gradient), key->residual.data()), out};
  KVTRAIN_TRY(CheckDevice(&device));
  return EncodeCounts{};
}

std::byte* DenseOperation::PreparePayload(Encoding encoding) {
  for (Part& part : parts) {
    part.offset = EncodedBytes(encoding, key->layout.ChunkStart(part.chunk));
    part.bytes = EncodedBytes(encoding, key->layout.ChunkValues(part.chunk));
  }
  const size_t bytes = EncodedBytes(encoding, key->layout.values());
  CountSaving(key->layout.values(), bytes);
  return payload.Prepare(bytes, key->arena);
}

EncodeCounts DenseOperation::EncodeOnHost(const Codec& codec, ConstTensor values, std::byte* out) {
  if (OutgrowsCache(values, codec.encoding, values.size)) {
    cpu::CopyPastCache(values.data, EncodedBytes(codec.encoding, values.size), out);
    return {};
  }
  return cpu::Encode(codec, access_.Read(values), values.size, key->residual.data(), out);
}

uint64_t DenseOperation::ViewVersion(const Part& part) const {
  return keeps_view_ ? key->view_versions[part.chunk] : 0;
}

absl::Status DenseOperation::Absorb(const Part& part, const proto::Reply& reply,
                                    const Bytes& frame) {
  absl::Status absorbed = Write(part, reply, frame);
  absorbed.Update(FollowCodec(reply));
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
    return ChunkMisfit(key->layout);
  }
  CountSaving(count, frame.size());
  const size_t first = key->layout.ChunkStart(part.chunk);
  const std::byte* encoded = frame.empty() ? nullptr : frame.data();
  float* view = keeps_view_ && reply.view_version() != 0 ? key->view.data() + first : nullptr;
  if (view == nullptr && reply.difference()) return ChunkMisfit(key->layout);
  if (view != nullptr) key->view_versions[part.chunk] = reply.view_version();

  const DecodeOptions options{.add = reply.difference()};
  if (output_device != nullptr) {
    output_device->Decode({encoding}, encoded, out_values_.Slice(first, count), view, options);
  } else if (view == nullptr) {
    WriteOnHost(encoding, encoded, first, count);
  } else {
    if (encoded != nullptr) cpu::Decode({encoding}, encoded, count, options, view);
    WriteOnHost(Encoding::kFloat32, reinterpret_cast<std::byte*>(view), first, count);
  }
  return absl::OkStatus();
}

void DenseOperation::WriteOnHost(Encoding encoding, const std::byte* encoded, size_t first,
                                 size_t count) {
  access_.Write(encoding, encoded, count, out_, first);
  if (checksum_ == nullptr) return;
  const Encoding type = out_values_.type;
  // After a copy past the cache, that holds only the source.
  if (OutgrowsCache(AsConst(out_), encoding, count)) {
    *checksum_ += cpu::Checksum(type, encoded, count);
  } else if (out_values_.IsContiguous()) {
    *checksum_ += cpu::Checksum(type, out_values_.At(first), count);
  } else {
    for (size_t i = 0; i < count; ++i)
      *checksum_ += cpu::Checksum(type, out_values_.At(first + i), 1);
  }
}

void DenseOperation::CountSaving(size_t values, size_t bytes) {
  bytes_saved += std::max(values * SizeOf(key->layout.dtype()), bytes) - bytes;
}

}  // namespace kvtrain

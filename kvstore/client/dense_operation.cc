#include "kvstore/client/dense_operation.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/cpu/checksum.h"
#include "kernels/cpu/codecs.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

// A key with no optimizer may carry gradients for any that the workers run.
bool MayStepAdaptively(const Key& key) {
  return !key.setting || !std::holds_alternative<optim::SGD>(key.setting->optimizer);
}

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
      if (key.layout.values() < kMinAutoValues) break;
      return {.encoding = Encoding::kTwoBitAuto, .for_adaptive_optimizer = MayStepAdaptively(key)};
    case Compression::Type::kTopK:
      return key.layout.values() < kMinAutoValues ? whole : Codec{Encoding::kTopK};
    case Compression::Type::kBFloat16:
      return narrow_already ? whole : Codec{Encoding::kBFloat16};
    case Compression::Type::kFloat16:
      return narrow_already ? whole : Codec{Encoding::kFloat16};
  }
  return whole;
}

Encoding PullEncoding(const Key& key, bool exact) {
  const Encoding pushed = PushCodec(key).encoding;
  const bool whole =
      exact || pushed == Encoding::kTwoBit || (CompressesReplies(pushed) && !key.layout.is_sync());
  return whole ? WholeEncoding(key.layout.dtype()) : pushed;
}

// A server decodes each chunk by itself, so no block may reach into the next. Only topk's can, and
// only under an unusual chunk_bytes.
bool ChunksCutBlocks(const KeyLayout& layout, Encoding encoding) {
  return layout.spec().chunk_values() % BlockValuesOf(encoding) != 0;
}

// A device's encodings of a key's chunks, one after another.
class EncodedChunks final : public Readback {
 public:
  EncodedChunks(Device& device, const Codec& codec, const StridedValues& values, const Key& key)
      : chunk_bytes_(EncodedBytes(codec.encoding, key.layout.ChunkValues(0))) {
    for (uint64_t chunk = 0; chunk < key.layout.chunks(); ++chunk) {
      const size_t first = key.layout.ChunkStart(chunk);
      chunks_.push_back(device.Encode(codec, values.Slice(first, key.layout.ChunkValues(chunk)),
                                      key.residual.data() + first));
    }
  }

  EncodeCounts Finish(void* host_out) override {
    EncodeCounts counts;
    for (size_t i = 0; i < chunks_.size(); ++i) {
      counts += chunks_[i]->Finish(static_cast<std::byte*>(host_out) + i * chunk_bytes_);
    }
    return counts;
  }

 private:
  const size_t chunk_bytes_;
  std::vector<std::unique_ptr<Readback>> chunks_;
};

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
  if (!CompressesReplies(pull->encoding) || !may_be_stepped) return;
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
  const StridedValues values = ValuesOf(*gradient);
  std::unique_ptr<Readback> readback =
      ChunksCutBlocks(key->layout, push->codec.encoding)
          ? std::make_unique<EncodedChunks>(device, push->codec, values, *key)
          : device.Encode(push->codec, values, key->residual.data());
  encode = {&device, push->codec, std::move(readback), out};
  KVTRAIN_TRY(CheckDevice(&device));
  return EncodeCounts{};
}

std::byte* DenseOperation::PreparePayload(Encoding encoding) {
  size_t bytes = 0;
  for (Part& part : parts) {
    part.offset = bytes;
    part.bytes = EncodedBytes(encoding, key->layout.ChunkValues(part.chunk));
    bytes += part.bytes;
  }
  CountSaving(key->layout.values(), bytes);
  return payload.Prepare(bytes, key->arena);
}

EncodeCounts DenseOperation::EncodeOnHost(const Codec& codec, ConstTensor values, std::byte* out) {
  if (OutgrowsCache(values, codec.encoding, values.size)) {
    cpu::CopyPastCache(values.data, EncodedBytes(codec.encoding, values.size), out);
    return {};
  }
  const void* read = access_.Read(values);
  if (!ChunksCutBlocks(key->layout, codec.encoding)) {
    return cpu::Encode(codec, read, values.size, key->residual.data(), out);
  }
  EncodeCounts counts;
  for (const Part& part : parts) {
    const size_t first = key->layout.ChunkStart(part.chunk);
    counts += cpu::Encode(codec, static_cast<const float*>(read) + first,
                          key->layout.ChunkValues(part.chunk), key->residual.data() + first,
                          out + part.offset);
  }
  return counts;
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

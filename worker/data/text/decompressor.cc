#include "worker/data/text/decompressor.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>

#include "kernels/portable.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr unsigned char kGzipMagic[] = {0x1f, 0x8b};

class GzipDecompressor final : public Decompressor {
 public:
  explicit GzipDecompressor(const DeflateState* state)
      : in_member_(state != nullptr), is_raw_(in_member_) {
    if (inflateInit2(&stream_, is_raw_ ? -MAX_WBITS : kGzipWindow) != Z_OK) throw std::bad_alloc();
    if (state == nullptr) return;
    inflatePrime(&stream_, state->bits, state->byte >> (8 - state->bits));
    inflateSetDictionary(&stream_, reinterpret_cast<const Bytef*>(state->window.data()),
                         state->window.size());
  }
  GzipDecompressor(const GzipDecompressor&) = delete;
  GzipDecompressor& operator=(const GzipDecompressor&) = delete;
  ~GzipDecompressor() override { inflateEnd(&stream_); }

  absl::StatusOr<Step> Run(std::span<const unsigned char> in,
                           std::span<unsigned char> out) override {
    if (trailer_left_ > 0 && !in.empty()) {
      const size_t count = std::min(trailer_left_, in.size());
      trailer_left_ -= count;
      return Step{.consumed = count};
    }
    // As gzip does, this ignores padding after the last member.
    if (!in_member_ && (in.empty() || in[0] != kGzipMagic[0])) return Step{.at_end = true};
    stream_.next_in = in.data();
    stream_.avail_in = in.size();
    stream_.next_out = out.data();
    stream_.avail_out = out.size();
    const int result = inflate(&stream_, Z_BLOCK);
    if (result != Z_OK && result != Z_STREAM_END)
      return Invalid("the gzip data is ", result == Z_BUF_ERROR ? "cut off" : "damaged");
    Step step{in.size() - stream_.avail_in, out.size() - stream_.avail_out};
    if (step.consumed > 0) last_byte_ = in[step.consumed - 1];
    in_member_ = result != Z_STREAM_END;
    step.can_restart =
        in_member_ && (stream_.data_type & (kAfterBlock | kInLastBlock)) == kAfterBlock;
    if (in_member_) return step;
    if (std::exchange(is_raw_, false)) trailer_left_ = kTrailerBytes;
    inflateReset2(&stream_, kGzipWindow);
    return step;
  }

  std::shared_ptr<const DeflateState> state() override {
    DeflateState state{last_byte_, stream_.data_type & 7, std::string(1 << MAX_WBITS, '\0')};
    uInt size = 0;
    inflateGetDictionary(&stream_, reinterpret_cast<Bytef*>(state.window.data()), &size);
    state.window.resize(size);
    return std::make_shared<const DeflateState>(std::move(state));
  }

 private:
  static constexpr int kGzipWindow = 16 + MAX_WBITS;
  static constexpr size_t kTrailerBytes = 8;
  // Flags in z_stream::data_type.
  static constexpr int kInLastBlock = 64;
  static constexpr int kAfterBlock = 128;

  z_stream stream_{};
  bool in_member_;
  // A member that was entered in the middle is read as raw deflate, which leaves its trailer.
  bool is_raw_;
  size_t trailer_left_ = 0;
  unsigned char last_byte_ = 0;
};

class ZstdDecompressor final : public Decompressor {
 public:
  absl::StatusOr<Step> Run(std::span<const unsigned char> in,
                           std::span<unsigned char> out) override {
    if (in.empty() && !in_frame_) return Step{.at_end = true};
    ZSTD_inBuffer input{in.data(), in.size(), 0};
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(context_.get(), &output, &input);
    if (ZSTD_isError(result) != 0)
      return Invalid("the zstd data cannot be read: ", ZSTD_getErrorName(result));
    if (in.empty() && output.pos == 0 && result != 0) return Invalid("the zstd data is cut off");
    in_frame_ = result != 0;
    return Step{input.pos, output.pos};
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool in_frame_ = false;
};

}  // namespace

Packing PackingOf(std::span<const unsigned char> opening) {
  if (opening.size() >= 2 && std::ranges::equal(opening.first(2), kGzipMagic))
    return Packing::kGzip;
  if (opening.size() < sizeof(uint32_t)) return Packing::kPlain;
  const auto magic = LoadAt<uint32_t>(opening.data());
  const bool is_skippable = (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
  return magic == ZSTD_MAGICNUMBER || is_skippable ? Packing::kZstd : Packing::kPlain;
}

std::unique_ptr<Decompressor> Decompressor::Create(Packing packing, const DeflateState* state) {
  if (packing == Packing::kGzip) return std::make_unique<GzipDecompressor>(state);
  return packing == Packing::kZstd ? std::make_unique<ZstdDecompressor>() : nullptr;
}

}  // namespace kvtrain

#include "worker/data/text/input_file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "kvstore/base/status.h"
#include "worker/data/text/seekable_copy.h"

namespace kvtrain {
namespace {

constexpr size_t kBufferBytes = 32 << 10;
// Requests for an object grow, so that a short block reads little past its end.
constexpr size_t kMinRequestBytes = 256 << 10;
constexpr size_t kMaxRequestBytes = 4 << 20;
// A place further into a zstd file is reached through a copy.
constexpr uint64_t kMaxZstdSkip = 2 << 20;

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  return Open(path, Position(), Options());
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path, const Position& position,
                                          const Options& options) {
  InputFile input;
  input.options_ = options;
  input.offset_ = position.offset;
  uint64_t skip = position.skip;
  if (position.packing == Packing::kZstd && skip > kMaxZstdSkip) {
    KVTRAIN_ASSIGN(skip, input.OpenCopy(path, skip));
  } else {
    KVTRAIN_TRY(input.OpenSource(path));
  }
  KVTRAIN_TRY(input.Refill());
  input.position_ = position;
  input.position_.skip -= skip;
  if (position.is_start()) input.position_.packing = PackingOf(input.buffer_);
  input.decompressor_ = Decompressor::Create(input.position_.packing, position.deflate.get());

  for (std::vector<unsigned char> unused(std::min<uint64_t>(skip, kBufferBytes)); skip > 0;) {
    KVTRAIN_ASSIGN(const size_t count,
                   input.Read(unused.data(), std::min<uint64_t>(skip, unused.size())));
    if (count == 0) break;
    skip -= count;
  }
  return input;
}

absl::Status InputFile::OpenSource(const std::string& path) {
  if (blob::IsRemote(path)) {
    auto object = blob::OpenReader(path);
    if (absl::IsNotFound(object.status())) return Invalid("there is no such object");
    KVTRAIN_ASSIGN(object_, std::move(object));
    return absl::OkStatus();
  }
  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (file_ && (offset_ == 0 || fseeko(file_.get(), static_cast<off_t>(offset_), SEEK_SET) == 0))
    return absl::OkStatus();
  return Invalid(std::strerror(errno));
}

absl::StatusOr<uint64_t> InputFile::OpenCopy(const std::string& path, uint64_t skip) {
  KVTRAIN_ASSIGN(InputFile whole, Open(path));
  const auto read = [&](std::span<unsigned char> out) { return whole.Fill(out); };
  KVTRAIN_ASSIGN(const auto copy, SeekableCopy::Of(path, read));
  object_ = copy->file;
  offset_ = copy->frames[std::min(skip / SeekableCopy::kFrameBytes, copy->frames.size() - 1)];
  return skip % SeekableCopy::kFrameBytes;
}

absl::StatusOr<size_t> InputFile::Read(void* out, size_t size) {
  if (decompressor_) return Decompress({static_cast<unsigned char*>(out), size});
  if (start_ == buffer_.size()) KVTRAIN_TRY(Refill());
  const size_t count = std::min({size, buffer_.size() - start_, options_.end - offset_});
  std::copy_n(buffer_.data() + start_, count, static_cast<unsigned char*>(out));
  start_ += count;
  offset_ += count;
  return count;
}

absl::StatusOr<size_t> InputFile::Fill(std::span<unsigned char> out) {
  size_t filled = 0;
  for (size_t count = 1; count > 0 && filled < out.size(); filled += count) {
    KVTRAIN_ASSIGN(count, Read(&out[filled], out.size() - filled));
  }
  return filled;
}

InputFile::Position InputFile::Tell() const {
  return decompressor_ ? position_ : Position{offset_};
}

absl::Status InputFile::Refill() {
  if (object_) {
    const uint64_t wanted = std::clamp(2 * buffer_.size(), kMinRequestBytes, kMaxRequestBytes);
    buffer_.resize(std::min(wanted, object_->size() - std::min(offset_, object_->size())));
    start_ = 0;
    return object_->ReadAt(offset_, std::as_writable_bytes(std::span(buffer_)));
  }
  buffer_.resize(kBufferBytes);
  buffer_.resize(std::fread(buffer_.data(), 1, buffer_.size(), file_.get()));
  start_ = 0;
  return std::ferror(file_.get()) == 0 ? absl::OkStatus() : Invalid(std::strerror(errno));
}

// The bytes before a truncation are delivered first, so that the error names its line.
absl::StatusOr<size_t> InputFile::Decompress(std::span<unsigned char> out) {
  Decompressor::Step step;
  while (!out.empty() && step.produced == 0 && !step.at_end) {
    if (start_ == buffer_.size()) KVTRAIN_TRY(Refill());
    KVTRAIN_ASSIGN(step, decompressor_->Run(std::span(buffer_).subspan(start_), out));
    start_ += step.consumed;
    offset_ += step.consumed;
    position_.skip += step.produced;
    if (step.can_restart && options_.keeps_marks)
      position_ = {offset_, 0, position_.packing, decompressor_->state()};
  }
  return step.produced;
}

}  // namespace kvtrain

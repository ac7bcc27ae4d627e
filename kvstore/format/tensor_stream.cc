#include "kvstore/format/tensor_stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/blob/output_file.h"
#include "kvstore/format/hasher.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/format/safetensors.h"

namespace kvtrain {
namespace {

// Gathers rows into pieces that are large for a system call and small for the cache.
class PieceSink final : public ByteSink {
 public:
  explicit PieceSink(std::function<void(std::string_view)> take) : take_(std::move(take)) {}

  void Append(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), piece_.size() - filled_);
      std::memcpy(piece_.data() + filled_, bytes.data(), count);
      bytes = bytes.subspan(count);
      filled_ += count;
      if (filled_ == piece_.size()) Flush();
    }
  }

  void Flush() { take_({piece_.data(), std::exchange(filled_, 0)}); }

 private:
  const std::function<void(std::string_view)> take_;
  std::vector<char> piece_ = std::vector<char>(512 << 10);
  size_t filled_ = 0;
};

}  // namespace

void TensorStream::Add(std::string name, std::string dtype, std::vector<uint64_t> shape,
                       Producer producer) {
  entries_.push_back({std::move(name), std::move(dtype), std::move(shape), std::move(producer)});
}

void TensorStream::AddVector(std::string name, std::string dtype,
                             std::span<const std::byte> bytes) {
  const uint64_t count = bytes.size() / BytesPerValue(dtype);
  Add(std::move(name), std::move(dtype), {count}, [bytes](ByteSink& sink) { sink.Append(bytes); });
}

void TensorStream::AddCounters(std::string name, std::vector<uint64_t> counters) {
  const uint64_t count = counters.size();
  Add(std::move(name), "I64", {count}, [counters = std::move(counters)](ByteSink& sink) {
    sink.Append(std::as_bytes(std::span(counters)));
  });
}

uint64_t TensorStream::Seal(std::map<std::string, std::string> metadata, const Observer& observe) {
  // The format allows no padding, so only this order leaves every value aligned.
  std::stable_sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
    return BytesPerValue(a.dtype) > BytesPerValue(b.dtype);
  });
  std::vector<TensorExtent> extents;
  uint64_t total = 0;
  for (const Entry& entry : entries_) {
    uint64_t bytes = BytesPerValue(entry.dtype);
    for (const uint64_t size : entry.shape) bytes *= size;
    extents.push_back({entry.name, entry.dtype, entry.shape, bytes});
    total += bytes;
  }
  if (metadata.contains(kModelFormatKey)) {
    std::vector<uint64_t> hashes;
    Hasher hasher;
    PieceSink sink([&](std::string_view piece) {
      hasher.Append(std::as_bytes(std::span(piece)));
      if (observe) observe(piece);
    });
    for (const Entry& entry : entries_) {
      entry.producer(sink);
      sink.Flush();
      hashes.push_back(hasher.TakeDigest());
    }
    AddModelChecksums(extents, hashes, metadata);
  }
  header_ = SafetensorsHeader(extents, metadata);
  return header_.size() + total;
}

void TensorStream::WriteTo(ByteSink& sink) const {
  sink.Append(std::as_bytes(std::span(header_)));
  for (const Entry& entry : entries_) entry.producer(sink);
}

absl::Status TensorStream::WriteFile(const std::filesystem::path& path,
                                     const Observer& observe) const {
  KVTRAIN_ASSIGN(OutputFile file, OutputFile::Open(path, OutputFile::Mode::kTruncate));
  // The last sync must not take so long that it passes for a hang.
  constexpr size_t kMaxUnsyncedBytes = 256 << 20;
  size_t unsynced = 0;
  absl::Status status;
  PieceSink sink([&](std::string_view piece) {
    if (!status.ok()) return;
    if (observe) observe(piece);
    status = file.Write(piece);
    unsynced += piece.size();
    if (unsynced < kMaxUnsyncedBytes) return;
    unsynced = 0;
    status.Update(file.Sync());
  });
  WriteTo(sink);
  sink.Flush();
  return status.ok() ? file.Sync() : status;
}

absl::Status TensorStream::ReplaceFile(const std::filesystem::path& path,
                                       const Observer& observe) const {
  return ReplaceThroughDraft(
      path, [&](const std::filesystem::path& draft) { return WriteFile(draft, observe); });
}

}  // namespace kvtrain

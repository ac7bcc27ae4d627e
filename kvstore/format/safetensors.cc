#include "kvstore/format/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/output_file.h"
#include "kvstore/format/hasher.h"
#include "kvstore/format/model_checksums.h"

namespace kvtrain {
namespace {

// Buffers small appends into pieces that are large enough for a system call and fit in the cache.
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

// Everything that comes before the values, which follow in the order of `tensors`.
std::string SafetensorsHeader(std::span<const TensorExtent> tensors,
                              const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  uint64_t offset = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.resize(DivideRoundingUp(text.size(), 8) * 8, ' ');
  const uint64_t length = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
}

}  // namespace

static_assert(std::endian::native == std::endian::little, "files and frames are little-endian");

size_t BytesPerValue(const std::string& dtype) {
  return dtype.ends_with("64") ? 8 : dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
}

void SafetensorsWriter::Add(std::string name, std::string dtype, std::vector<uint64_t> shape,
                            Producer producer) {
  entries_.push_back({std::move(name), std::move(dtype), std::move(shape), std::move(producer)});
}

void SafetensorsWriter::AddVector(std::string name, std::string dtype,
                                  std::span<const std::byte> bytes) {
  const uint64_t count = bytes.size() / BytesPerValue(dtype);
  Add(std::move(name), std::move(dtype), {count}, [bytes](ByteSink& sink) { sink.Append(bytes); });
}

void SafetensorsWriter::AddCounters(std::string name, std::vector<uint64_t> counters) {
  const uint64_t count = counters.size();
  Add(std::move(name), "I64", {count}, [counters = std::move(counters)](ByteSink& sink) {
    sink.Append(std::as_bytes(std::span(counters)));
  });
}

uint64_t SafetensorsWriter::Seal(std::map<std::string, std::string> metadata,
                                 const Observer& observe) {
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

void SafetensorsWriter::WriteTo(ByteSink& sink) const {
  sink.Append(std::as_bytes(std::span(header_)));
  for (const Entry& entry : entries_) entry.producer(sink);
}

absl::Status SafetensorsWriter::WriteFile(const std::filesystem::path& path,
                                          const Observer& observe) const {
  KVTRAIN_ASSIGN(OutputFile file, OutputFile::Open(path, OutputFile::Mode::kTruncate));
  // Syncing along the way keeps the last sync from taking so long that it looks like a hang.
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

absl::Status SafetensorsWriter::ReplaceFile(const std::filesystem::path& path,
                                            const Observer& observe) const {
  return WriteAtomically(
      path, [&](const std::filesystem::path& temporary) { return WriteFile(temporary, observe); });
}

absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::span<const SafeTensor> tensors,
                              const std::map<std::string, std::string>& metadata,
                              const std::function<void()>& on_progress) {
  SafetensorsWriter writer;
  for (const SafeTensor& tensor : tensors) {
    writer.Add(tensor.name, tensor.dtype, tensor.shape,
               [&tensor](ByteSink& sink) { sink.Append(tensor.bytes); });
  }
  const auto observe = [&](std::string_view /*piece*/) {
    if (on_progress) on_progress();
  };
  writer.Seal(metadata, observe);
  return writer.ReplaceFile(path, observe);
}

}  // namespace kvtrain

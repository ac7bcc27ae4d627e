#include "kvstore/format/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {
namespace {

// Buffers small appends into pieces that are large enough for a system call and fit in the cache.
class PieceSink final : public ByteSink {
 public:
  explicit PieceSink(std::function<absl::Status(std::string_view)> take) : take_(std::move(take)) {}

  void Append(std::span<const std::byte> bytes) override {
    appended_ += bytes.size();
    while (!bytes.empty() && status_.ok()) {
      const size_t count = std::min(bytes.size(), piece_.size() - filled_);
      std::memcpy(piece_.data() + filled_, bytes.data(), count);
      bytes = bytes.subspan(count);
      filled_ += count;
      if (filled_ == piece_.size()) status_ = Flush();
    }
  }
  bool failed() const override { return !status_.ok(); }

  absl::Status Produce(const std::string& name, const SafetensorsWriter::Producer& producer,
                       uint64_t bytes) {
    appended_ = 0;
    KVTRAIN_TRY(producer(*this));
    if (failed() || appended_ == bytes) return status_;
    return absl::InternalError(
        absl::StrCat("tensor ", Quoted(name), " came with ", appended_, " bytes, not ", bytes));
  }

  absl::Status Flush() {
    return failed() ? status_ : take_({piece_.data(), std::exchange(filled_, 0)});
  }

 private:
  const std::function<absl::Status(std::string_view)> take_;
  std::vector<char> piece_ = std::vector<char>(512 << 10);
  size_t filled_ = 0;
  uint64_t appended_ = 0;
  absl::Status status_;
};

SafetensorsWriter::Producer ProducerOf(std::span<const std::byte> bytes) {
  return [bytes](ByteSink& sink) {
    sink.Append(bytes);
    return absl::OkStatus();
  };
}

}  // namespace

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
  Add(std::move(name), std::move(dtype), {count}, ProducerOf(bytes));
}

void SafetensorsWriter::AddCounters(std::string name, std::vector<uint64_t> counters) {
  const uint64_t count = counters.size();
  Add(std::move(name), "I64", {count}, [counters = std::move(counters)](ByteSink& sink) {
    sink.Append(std::as_bytes(std::span(counters)));
    return absl::OkStatus();
  });
}

absl::StatusOr<uint64_t> SafetensorsWriter::Seal(
    const std::map<std::string, std::string>& metadata) {
  // The format allows no padding, so only this order leaves every value aligned.
  std::stable_sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
    return BytesPerValue(a.dtype) > BytesPerValue(b.dtype);
  });
  std::vector<TensorExtent> extents;
  uint64_t total = 0;
  for (Entry& entry : entries_) {
    entry.bytes = BytesPerValue(entry.dtype);
    for (const uint64_t size : entry.shape) entry.bytes *= size;
    extents.push_back({entry.name, entry.dtype, entry.shape, entry.bytes});
    total += entry.bytes;
  }
  header_ = SafetensorsHeader(extents, metadata);
  file_bytes_ = header_.size() + total;
  return file_bytes_;
}

absl::Status SafetensorsWriter::WriteFile(const std::filesystem::path& path,
                                          const Observer& observe) const {
  KVTRAIN_ASSIGN(const auto file, blob::OpenWriter(path, file_bytes_));
  PieceSink sink([&](std::string_view piece) {
    if (observe) observe(piece);
    return file->Append(piece);
  });
  sink.Append(std::as_bytes(std::span(header_)));
  for (const Entry& entry : entries_) {
    KVTRAIN_TRY(sink.Produce(entry.name, entry.producer, entry.bytes));
  }
  KVTRAIN_TRY(sink.Flush());
  return file->Commit();
}

}  // namespace kvtrain

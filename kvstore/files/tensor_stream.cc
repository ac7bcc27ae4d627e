#include "kvstore/files/tensor_stream.h"

#include <algorithm>
#include <utility>

#include "kvstore/files/safetensors.h"

namespace kvtrain {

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

uint64_t TensorStream::Seal(const std::map<std::string, std::string>& metadata) {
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
  header_ = SafetensorsHeader(extents, metadata);
  return header_.size() + total;
}

void TensorStream::WriteTo(ByteSink& sink) const {
  sink.Append(std::as_bytes(std::span(header_)));
  for (const Entry& entry : entries_) entry.producer(sink);
}

}  // namespace kvtrain

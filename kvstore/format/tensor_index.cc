#include "kvstore/format/tensor_index.h"

#include <nlohmann/json.hpp>
#include <span>

#include "absl/strings/str_join.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/format/safetensors.h"

namespace kvtrain {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);

absl::Status CutOff() { return Invalid("it is cut off, or not a safetensors file"); }

}  // namespace

absl::StatusOr<TensorIndex> TensorIndex::Read(const blob::Reader& file) {
  constexpr uint64_t kMaxHeaderBytes = 1 << 30;
  uint64_t length = 0;
  if (file.size() < kLengthBytes) return CutOff();
  KVTRAIN_TRY(file.ReadAt(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > file.size() - kLengthBytes || length > kMaxHeaderBytes) return CutOff();
  std::string start(kLengthBytes + length, 0);
  KVTRAIN_TRY(file.ReadAt(0, std::as_writable_bytes(std::span(start))));
  return Parse(start, file.size());
}

absl::StatusOr<TensorIndex> TensorIndex::Parse(std::string_view start, uint64_t file_bytes) try {
  if (start.size() < kLengthBytes) return Invalid("it is not a safetensors file");
  const auto length = LoadAt<uint64_t>(start.data());
  if (length > start.size() - kLengthBytes) return CutOff();
  const auto header = nlohmann::json::parse(start.substr(kLengthBytes, length));
  const uint64_t first = kLengthBytes + length;
  TensorIndex index;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      index.metadata_ = entry;
      continue;
    }
    const uint64_t begin = entry.at("data_offsets").at(0);
    const uint64_t end = entry.at("data_offsets").at(1);
    if (begin > end || end > file_bytes - first) return Invalid("it is cut off in ", Quoted(name));
    index.tensors_.emplace_hint(
        index.tensors_.end(), name,
        Entry{entry.at("dtype"), entry.at("shape"), {first + begin, end - begin}});
  }
  return index;
} catch (const nlohmann::json::exception&) {
  return Invalid("its header is damaged, or it is not a safetensors file");
}

std::vector<uint64_t> TensorIndex::ShapeOf(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? std::vector<uint64_t>() : found->second.shape;
}

absl::StatusOr<Extent> TensorIndex::Find(const std::string& name, const char* dtype,
                                         const std::vector<uint64_t>& shape) const {
  // The size is computed as a double, which cannot overflow.
  auto bytes = static_cast<double>(BytesPerValue(dtype));
  for (const uint64_t size : shape) bytes *= static_cast<double>(size);
  const auto found = tensors_.find(name);
  if (found == tensors_.end() || found->second.dtype != dtype || found->second.shape != shape ||
      static_cast<double>(found->second.extent.bytes) != bytes) {
    return Invalid("it lacks ", Quoted(name), " as ", dtype, " [", absl::StrJoin(shape, ", "), "]");
  }
  return found->second.extent;
}

}  // namespace kvtrain

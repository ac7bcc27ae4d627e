#include "kvstore/format/tensor_file.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/blob/mapped_file.h"

namespace kvtrain {

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  KVTRAIN_ASSIGN(const std::shared_ptr<blob::MappedFile> mapping, blob::MappedFile::Open(path));
  KVTRAIN_ASSIGN(TensorFile file, InMemory(mapping->bytes()));
  file.mapping_ = mapping;
  return file;
}

absl::StatusOr<TensorFile> TensorFile::InMemory(std::span<const std::byte> bytes) {
  if (bytes.size() < 8) return Invalid("it is not a safetensors file");
  TensorFile file;
  KVTRAIN_TRY(file.ReadHeader(bytes));
  return file;
}

absl::Status TensorFile::ReadHeader(std::span<const std::byte> file) {
  bytes_ = file;
  KVTRAIN_ASSIGN(
      index_,
      TensorIndex::Parse({reinterpret_cast<const char*>(file.data()), file.size()}, file.size()));
  for (const auto& [name, entry] : index_.tensors()) {
    tensors_.emplace_hint(tensors_.end(), name,
                          SafeTensor{name, entry.dtype, entry.shape,
                                     file.subspan(entry.extent.offset, entry.extent.bytes)});
  }
  return absl::OkStatus();
}

void TensorFile::ReadOnce(std::span<const std::byte> part, ByteSink& sink) const {
  constexpr size_t kPieceBytes = 4 << 20;
  while (!part.empty()) {
    const std::span<const std::byte> piece = part.first(std::min(part.size(), kPieceBytes));
    sink.Append(piece);
    if (mapping_) static_cast<const blob::MappedFile*>(mapping_.get())->DropPages(piece);
    part = part.subspan(piece.size());
  }
}

absl::StatusOr<std::span<const std::byte>> TensorFile::BytesOf(
    const std::string& name, const char* dtype, const std::vector<uint64_t>& shape) const {
  KVTRAIN_ASSIGN(const Extent extent, index_.Find(name, dtype, shape));
  return bytes_.subspan(extent.offset, extent.bytes);
}

absl::StatusOr<const void*> TensorFile::Find(const std::string& name, const char* dtype,
                                             const std::vector<uint64_t>& shape) const {
  KVTRAIN_ASSIGN(const std::span<const std::byte> values, BytesOf(name, dtype, shape));
  if (reinterpret_cast<uintptr_t>(values.data()) % BytesPerValue(dtype) == 0) return values.data();
  return Invalid("it lacks ", Quoted(name), " as aligned ", dtype);
}

absl::StatusOr<const float*> TensorFile::Floats(const std::string& name,
                                                const std::vector<uint64_t>& shape) const {
  KVTRAIN_ASSIGN(const void* values, Find(name, "F32", shape));
  return static_cast<const float*>(values);
}

absl::StatusOr<std::span<const int64_t>> TensorFile::Ids(const std::string& name) const {
  const std::vector<uint64_t> shape = ShapeOf(name);
  const uint64_t count = shape.empty() ? 0 : shape.front();
  KVTRAIN_ASSIGN(const void* values, Find(name, "I64", {count}));
  return std::span(static_cast<const int64_t*>(values), count);
}

}  // namespace kvtrain

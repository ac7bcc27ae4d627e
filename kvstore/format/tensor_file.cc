#include "kvstore/format/tensor_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"

namespace kvtrain {

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return Invalid(std::strerror(errno));
  const absl::Cleanup close_it = [descriptor] { close(descriptor); };
  struct stat info {};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size < 8) {
    return Invalid("it is not a safetensors file");
  }
  const auto size = static_cast<size_t>(info.st_size);
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) return Invalid(std::strerror(errno));

  TensorFile file;
  file.mapping_.reset(start, [size](void* mapped) { munmap(mapped, size); });
  KVTRAIN_TRY(file.ReadHeader({static_cast<const std::byte*>(start), size}));
  return file;
}

absl::StatusOr<TensorFile> TensorFile::InMemory(std::span<const std::byte> bytes) {
  if (bytes.size() < 8) return Invalid("it is not a safetensors file");
  TensorFile file;
  KVTRAIN_TRY(file.ReadHeader(bytes));
  return file;
}

absl::Status TensorFile::ReadHeader(std::span<const std::byte> file) try {
  bytes_ = file;
  const auto length = LoadAt<uint64_t>(file.data());
  if (length > file.size() - 8) return Invalid("it is cut off, or not a safetensors file");
  const auto* text = reinterpret_cast<const char*>(file.data() + 8);
  const auto header = nlohmann::json::parse(text, text + length);
  const std::span<const std::byte> values = file.subspan(8 + length);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      metadata_ = entry;
      continue;
    }
    const uint64_t begin = entry.at("data_offsets").at(0);
    const uint64_t end = entry.at("data_offsets").at(1);
    if (begin > end || end > values.size()) return Invalid("it is cut off in ", Quoted(name));
    tensors_[name] = {name, entry.at("dtype"), entry.at("shape"),
                      values.subspan(begin, end - begin)};
  }
  return absl::OkStatus();
} catch (const nlohmann::json::exception&) {
  return Invalid("its header is damaged, or it is not a safetensors file");
}

void TensorFile::ReadOnce(std::span<const std::byte> part, ByteSink& sink) const {
  // A multiple of every page size.
  constexpr size_t kWindowBytes = 4 << 20;
  while (!part.empty()) {
    const auto offset = static_cast<size_t>(part.data() - bytes_.data());
    const size_t window = offset - offset % kWindowBytes;
    const size_t count = std::min(part.size(), window + kWindowBytes - offset);
    sink.Append(part.first(count));
    part = part.subspan(count);
    if (!mapping_) continue;
    madvise(static_cast<std::byte*>(mapping_.get()) + window, offset + count - window,
            MADV_DONTNEED);
  }
}

std::vector<uint64_t> TensorFile::ShapeOf(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? std::vector<uint64_t>() : found->second.shape;
}

absl::StatusOr<std::span<const std::byte>> TensorFile::BytesOf(
    const std::string& name, const char* dtype, const std::vector<uint64_t>& shape) const {
  // The size is computed as a double, which cannot overflow.
  auto bytes = static_cast<double>(BytesPerValue(dtype));
  for (const uint64_t size : shape) bytes *= static_cast<double>(size);
  const auto found = tensors_.find(name);
  if (found == tensors_.end() || found->second.dtype != dtype || found->second.shape != shape ||
      static_cast<double>(found->second.bytes.size()) != bytes) {
    return Invalid("it lacks ", Quoted(name), " as ", dtype, " [", absl::StrJoin(shape, ", "), "]");
  }
  return found->second.bytes;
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

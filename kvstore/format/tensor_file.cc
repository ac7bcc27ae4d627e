#include "kvstore/format/tensor_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

absl::Status DownloadInto(const std::string& path, int descriptor) {
  KVTRAIN_ASSIGN(const auto file, blob::OpenReader(path));
  std::vector<std::byte> buffer(std::min<uint64_t>(file->size(), 8 << 20));
  for (uint64_t offset = 0; offset < file->size(); NoteProgress()) {
    auto piece = std::span(buffer).first(std::min<uint64_t>(buffer.size(), file->size() - offset));
    KVTRAIN_TRY(file->ReadAt(offset, piece));
    offset += piece.size();
    while (!piece.empty()) {
      const ssize_t count = write(descriptor, piece.data(), piece.size());
      if (count < 0) {
        return absl::InternalError(
            absl::StrCat("cannot download it into TMPDIR: ", std::strerror(errno)));
      }
      piece = piece.subspan(count);
    }
  }
  return absl::OkStatus();
}

// Returns -1 and sets errno if it fails.
int MakeUnnamedFile() {
  std::error_code ignored;
  std::string name = std::filesystem::temp_directory_path(ignored) / "kvtrain-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
  return descriptor;
}

}  // namespace

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  const bool is_remote = blob::IsRemote(path);
  const int descriptor = is_remote ? MakeUnnamedFile() : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 && is_remote) {
    return absl::InternalError(
        absl::StrCat("cannot make a file in TMPDIR: ", std::strerror(errno)));
  }
  if (descriptor < 0) return Invalid(std::strerror(errno));
  const absl::Cleanup close_it = [descriptor] { close(descriptor); };
  if (is_remote) {
    const absl::Status status = DownloadInto(path, descriptor);
    KVTRAIN_TRY(absl::IsNotFound(status) ? Invalid("there is no such object") : status);
  }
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

#include "kvstore/blob/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/revalidate.h"
#include "kvstore/blob/unnamed_copy.h"

namespace kvtrain::blob {

absl::StatusOr<std::shared_ptr<MappedFile>> MappedFile::Open(const std::filesystem::path& path) {
  if (IsRemote(path)) {
    const absl::StatusOr<std::unique_ptr<UnnamedCopy>> copy = UnnamedCopy::Of(path);
    if (absl::IsNotFound(copy.status())) return Invalid("there is no such object");
    KVTRAIN_TRY(copy.status());
    return Open((*copy)->path());
  }
  Revalidate(path);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return Invalid(std::strerror(errno));
  const absl::Cleanup close_it = [descriptor] { close(descriptor); };
  struct stat info {};
  const bool is_file = fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode);
  const auto size = static_cast<size_t>(is_file ? info.st_size : 0);
  void* const start =
      size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) return Invalid(std::strerror(errno));
  return std::shared_ptr<MappedFile>(new MappedFile({static_cast<std::byte*>(start), size}));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

absl::Status MappedFile::ReadAt(uint64_t offset, std::span<std::byte> out) const {
  if (offset + out.size() > size()) return absl::DataLossError("a read is beyond the file's end");
  std::copy_n(bytes_.data() + offset, out.size(), out.data());
  return absl::OkStatus();
}

// Reading a page maps some before it too, so this starts at a boundary far larger than a page.
void MappedFile::DropPages(std::span<const std::byte> part) const {
  constexpr size_t kWindowBytes = 4 << 20;
  const auto offset = static_cast<size_t>(part.data() - bytes_.data());
  const size_t start = offset - offset % kWindowBytes;
  madvise(bytes_.data() + start, offset + part.size() - start, MADV_DONTNEED);
}

}  // namespace kvtrain::blob

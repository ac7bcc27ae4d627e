#include "kvstore/blob/unnamed_copy.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"

namespace kvtrain::blob {
namespace {

absl::Status TemporaryFolderError(const char* action) {
  return absl::InternalError(absl::StrCat("cannot ", action, " TMPDIR: ", std::strerror(errno)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<UnnamedCopy>> UnnamedCopy::Of(const std::filesystem::path& path) {
  std::error_code ignored;
  std::string name = std::filesystem::temp_directory_path(ignored) / "kvtrain-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return TemporaryFolderError("make a file in");
  unlink(name.c_str());
  std::unique_ptr<UnnamedCopy> copy(new UnnamedCopy(descriptor));

  KVTRAIN_ASSIGN(const auto file, OpenReader(path));
  std::vector<std::byte> buffer(std::min<uint64_t>(file->size(), 8 << 20));
  for (uint64_t offset = 0; offset < file->size(); NoteProgress()) {
    auto piece = std::span(buffer).first(std::min<uint64_t>(buffer.size(), file->size() - offset));
    KVTRAIN_TRY(file->ReadAt(offset, piece));
    offset += piece.size();
    while (!piece.empty()) {
      const ssize_t count = write(descriptor, piece.data(), piece.size());
      if (count < 0) return TemporaryFolderError("download it into");
      piece = piece.subspan(count);
    }
  }
  return copy;
}

UnnamedCopy::~UnnamedCopy() { close(descriptor_); }

std::string UnnamedCopy::path() const { return absl::StrCat("/proc/self/fd/", descriptor_); }

}  // namespace kvtrain::blob

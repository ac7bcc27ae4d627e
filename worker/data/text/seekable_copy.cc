#include "worker/data/text/seekable_copy.h"

#include <fcntl.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <list>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/output_file.h"

namespace kvtrain {
namespace {

// A shuffling worker reads up to 16 files at once, and validates on others.
constexpr size_t kMaxCopies = 24;

absl::StatusOr<std::shared_ptr<const SeekableCopy>> MakeCopy(SeekableCopy::ReadContent read) {
  std::error_code ignored;
  std::string name = std::filesystem::temp_directory_path(ignored) / "kvtrain-zstd-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return Invalid(std::strerror(errno));
  const absl::Cleanup close_it = [descriptor] { close(descriptor); };
  unlink(name.c_str());
  const std::string path = absl::StrCat("/proc/self/fd/", descriptor);
  KVTRAIN_ASSIGN(OutputFile file, OutputFile::Open(path, OutputFile::Mode::kTruncate));

  SeekableCopy copy{.frames = {0}};
  std::vector<unsigned char> content(SeekableCopy::kFrameBytes);
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  for (size_t count = content.size(); count == content.size();) {
    KVTRAIN_ASSIGN(count, read(content));
    const size_t size = ZSTD_compress(frame.data(), frame.size(), content.data(), count, 1);
    if (ZSTD_isError(size) != 0) return Invalid(ZSTD_getErrorName(size));
    KVTRAIN_TRY(file.Write({frame.data(), size}));
    copy.frames.push_back(copy.frames.back() + size);
  }
  KVTRAIN_ASSIGN(copy.file, blob::OpenReader(path));
  return std::make_shared<const SeekableCopy>(std::move(copy));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const SeekableCopy>> SeekableCopy::Of(const std::string& path,
                                                                     ReadContent read) {
  KVTRAIN_ASSIGN(const blob::Entry entry, blob::Stat(path));
  const std::string key = absl::StrCat(entry.bytes, " ", entry.modified, " ", path);
  static std::mutex mutex;
  static auto& copies = *new std::list<std::pair<std::string, std::shared_ptr<const SeekableCopy>>>;
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find_if(copies, [&](auto& copy) { return copy.first == key; });
  if (found != copies.end()) {
    copies.splice(copies.begin(), copies, found);
    return found->second;
  }
  if (copies.size() == kMaxCopies) copies.pop_back();
  absl::StatusOr<std::shared_ptr<const SeekableCopy>> copy = MakeCopy(read);
  KVTRAIN_TRY(Within("cannot copy it into TMPDIR", copy.status()));
  return copies.emplace_front(key, *std::move(copy)).second;
}

}  // namespace kvtrain

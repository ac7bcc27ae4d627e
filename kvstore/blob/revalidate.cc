#include "kvstore/blob/revalidate.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace kvtrain::blob {
namespace {

// Returns false if the folder seems not to exist.
bool OpenAndCloseFolder(const std::filesystem::path& folder) {
  const int descriptor =
      open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return errno != ENOENT;
  close(descriptor);
  return true;
}

}  // namespace

void Revalidate(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.parent_path();
  if (OpenAndCloseFolder(folder)) return;
  // The name that is wrongly absent may be that of any folder on the way.
  std::filesystem::path outer;
  for (const std::filesystem::path& name : folder) {
    if (!OpenAndCloseFolder(outer)) return;
    outer /= name;
  }
  OpenAndCloseFolder(folder);
}

}  // namespace kvtrain::blob

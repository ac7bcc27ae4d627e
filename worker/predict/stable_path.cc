#include "worker/predict/stable_path.h"

#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kvstore/blob/blob.h"

namespace kvtrain {
namespace {

bool IsOnNetworkFileSystem(const std::filesystem::path& path) {
  // NFS, CIFS, SMB2, FUSE, Ceph and 9P.
  constexpr std::array<uint32_t, 6> kTypes = {0x6969,     0xff534d42, 0xfe534d42,
                                              0x65735546, 0x00c36400, 0x01021997};
  struct statfs info {};
  return statfs(path.c_str(), &info) == 0 &&
         std::ranges::count(kTypes, static_cast<uint32_t>(info.f_type)) > 0;
}

}  // namespace

// Whatever maps an object copies it in any case.
StablePath::StablePath(const std::filesystem::path& file, bool may_be_overwritten) : path_(file) {
  if (blob::IsRemote(file) || !(may_be_overwritten || IsOnNetworkFileSystem(file))) return;
  absl::StatusOr<std::unique_ptr<blob::UnnamedCopy>> copy = blob::UnnamedCopy::Of(file);
  if (!copy.ok()) return;
  copy_ = *std::move(copy);
  path_ = copy_->path();
}

}  // namespace kvtrain

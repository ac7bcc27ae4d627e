#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "kvstore/blob/unnamed_copy.h"

namespace kvtrain {

// The path by which to map a file so that the mapping stays whole. A mapping does not survive a
// write over its file or, on a network file system, the file's removal by another host. So those
// files, and any with `may_be_overwritten`, are copied first if TMPDIR has room.
class StablePath {
 public:
  StablePath(const std::filesystem::path& file, bool may_be_overwritten);

  const std::string& get() const { return path_; }

 private:
  std::unique_ptr<blob::UnnamedCopy> copy_;
  std::string path_;
};

}  // namespace kvtrain

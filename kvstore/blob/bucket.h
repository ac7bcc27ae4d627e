// The interface of libkvtrain_s3.so. That is loaded only when a path is remote, since it needs
// Apache Arrow.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kvstore/blob/aws_settings.h"
#include "kvstore/blob/blob.h"

namespace kvtrain::blob {

// The functions of blob.h for one bucket. A `url` is as Absolute returns it. Thread-safe.
class Bucket {
 public:
  virtual ~Bucket() = default;
  virtual absl::StatusOr<Entry> Stat(const std::string& url) = 0;
  virtual absl::StatusOr<std::shared_ptr<const Reader>> OpenReader(const std::string& url) = 0;
  virtual absl::StatusOr<std::unique_ptr<Writer>> OpenWriter(const std::string& url,
                                                             uint64_t bytes) = 0;
  virtual absl::StatusOr<std::vector<Entry>> List(const std::string& url) = 0;
  virtual absl::Status Remove(const std::string& url) = 0;
  virtual absl::Status RemoveFolder(const std::string& url) = 0;
};

// The bucket of a remote path. It lives as long as the process.
absl::StatusOr<Bucket*> BucketOf(const std::filesystem::path& path);

// The library's entry point. `note_progress` is NoteProgress, since the library's own copy of that
// would not see the caller's scope.
extern "C" void KvtrainOpenBucket(const std::string& name, const AwsSettings& settings,
                                  void (*note_progress)(),
                                  absl::StatusOr<std::unique_ptr<Bucket>>& bucket);

}  // namespace kvtrain::blob

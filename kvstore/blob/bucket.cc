#include "kvstore/blob/bucket.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/strings/ascii.h"
#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"

namespace kvtrain::blob {
namespace {

// The error does not quote the path, which may have credentials in the bucket's place.
absl::StatusOr<std::string> BucketName(const std::filesystem::path& path) {
  std::string name = Absolute(path).native().substr(sizeof("s3://") - 1);
  name.resize(std::min(name.size(), name.find('/')));
  const bool valid = !name.empty() && std::ranges::all_of(name, [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '-' || letter == '.' || letter == '_';
  });
  if (valid) return name;
  return Invalid("an s3:// path must start with a bucket's name, as in s3://bucket/prefix; set ",
                 "a host in AWS_ENDPOINT_URL, and credentials in AWS's variables or profiles");
}

}  // namespace

absl::StatusOr<Bucket*> BucketOf(const std::filesystem::path& path) {
  KVTRAIN_ASSIGN(const std::string name, BucketName(path));
  // Never destroyed, since other threads may use a bucket while the process exits.
  static auto& buckets = *new std::map<std::string, std::unique_ptr<Bucket>>();
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  // A forked child must not use its parent's connections.
  std::unique_ptr<Bucket>& bucket =
      buckets[absl::StrCat(name, "\n", getpid(), "\n", AwsSettingsFingerprint())];
  if (bucket) return bucket.get();

  void* library = dlopen("libkvtrain_s3.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "KvtrainOpenBucket");
  if (entry == nullptr) {
    return Invalid("cannot use s3://", name, ": object storage needs Apache Arrow (", dlerror(),
                   "); install it with `pip install 'kvtrain[s3]'`");
  }
  KVTRAIN_ASSIGN(const AwsSettings settings, ReadAwsSettings());
  absl::StatusOr<std::unique_ptr<Bucket>> opened;
  reinterpret_cast<decltype(&KvtrainOpenBucket)>(entry)(name, settings, NoteProgress, opened);
  KVTRAIN_ASSIGN(bucket, std::move(opened));
  return bucket.get();
}

}  // namespace kvtrain::blob

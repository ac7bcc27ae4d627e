#include "kvstore/job/private_secret.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "kvstore/transport/security.h"

namespace kvtrain {
namespace {

// Returns the home folder if this user owns it, or "". Under sudo, HOME may be another user's.
std::string OwnHome() {
  const auto is_own = [](const char* path) {
    struct stat info {};
    return path != nullptr && stat(path, &info) == 0 && info.st_uid == geteuid();
  };
  if (const char* home = std::getenv("HOME"); is_own(home)) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16 << 10> strings{};
  getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr && is_own(found->pw_dir) ? found->pw_dir : "";
}

// Publishes the file with a link, since a rename would replace an existing one. So processes that
// start together all end up with the same secret.
void MakeSecretFile(const std::string& path) {
  std::string temporary = path + "-XXXXXX";
  const int descriptor = mkostemp(temporary.data(), O_CLOEXEC);
  if (descriptor < 0) return;
  const std::string text = NewSecret() + "\n";
  if (write(descriptor, text.data(), text.size()) == std::ssize(text) && fsync(descriptor) == 0) {
    linkat(AT_FDCWD, temporary.c_str(), AT_FDCWD, path.c_str(), 0);
  }
  close(descriptor);
  unlink(temporary.c_str());
}

absl::Status CheckPrivate(const std::string& path, const struct stat& info, mode_t forbidden) {
  if (info.st_uid == geteuid() && (info.st_mode & forbidden) == 0) return absl::OkStatus();
  return Invalid(path, info.st_uid == geteuid() ? " is open to other users" : " is another user's",
                 ", so it cannot keep a job private; remove it, or set KVTRAIN_SECRET");
}

}  // namespace

absl::StatusOr<std::string> PrivateSecret() {
  KVTRAIN_ASSIGN(const std::string path, PrivateSecretFile());
  return ReadSecretFile(path);
}

absl::StatusOr<std::string> PrivateSecretFile() {
  // TMPDIR is not used, since it may differ between the processes of a job.
  std::vector<std::string> folders = {absl::StrCat("/tmp/kvtrain-", geteuid())};
  if (const std::string home = OwnHome(); !home.empty()) {
    folders.insert(folders.begin(), home + "/.kvtrain");
  }
  for (const std::string& folder : folders) {
    struct stat info {};
    mkdir(folder.c_str(), 0700);
    // In /tmp, anyone could have put a link there.
    if ((folder == folders.back() ? lstat : stat)(folder.c_str(), &info) != 0) continue;
    KVTRAIN_TRY(CheckPrivate(folder, info, S_IWGRP | S_IWOTH));
    std::string path = folder + "/secret";
    if (stat(path.c_str(), &info) != 0) MakeSecretFile(path);
    if (stat(path.c_str(), &info) != 0) continue;
    KVTRAIN_TRY(CheckPrivate(path, info, S_IRWXG | S_IRWXO));
    return path;
  }
  return Invalid("cannot make a secret for the job in a home folder or in ", folders.back(),
                 "; set KVTRAIN_SECRET");
}

}  // namespace kvtrain

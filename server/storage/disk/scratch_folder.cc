#include "server/storage/disk/scratch_folder.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>

#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

constexpr const char* kScratchPrefix = "kvtrain-rows-";
// Its owner holds a lock on this file for as long as it lives.
constexpr const char* kOwnerFile = "owner.lock";
constexpr const char* kRemovalScript =
    R"(trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0" "$0-removed")";

void RemoveAbandoned(const fs::path& parent) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().string().starts_with(kScratchPrefix)) continue;
    const int lock = open((entry.path() / kOwnerFile).c_str(), O_RDWR | O_CLOEXEC);
    if (lock < 0) continue;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) fs::remove_all(entry.path(), ignored);
    close(lock);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ScratchFolder>> ScratchFolder::Make(const fs::path& parent) {
  std::error_code error;
  fs::create_directories(parent, error);
  if (error) return Invalid(error.message());
  RemoveAbandoned(parent);
  std::string name = fs::absolute(parent / kScratchPrefix, error).string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return Invalid(std::strerror(errno));
  std::unique_ptr<ScratchFolder> folder(new ScratchFolder(name));

  // The file gets its name only once it is locked, or another process might find it free.
  const fs::path unnamed = folder->path_ / "new.lock";
  folder->lock_ = open(unnamed.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (folder->lock_ < 0 || flock(folder->lock_, LOCK_EX) != 0 ||
      rename(unnamed.c_str(), (folder->path_ / kOwnerFile).c_str()) != 0) {
    return Invalid(std::strerror(errno));
  }
  KVTRAIN_TRY(folder->StartWatchdog());
  return folder;
}

absl::Status ScratchFolder::StartWatchdog() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Invalid(std::strerror(errno));
  watchdog_pipe_ = ends[1];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_WRONLY, 0);
  // In a session of its own, it is spared when a launcher kills the job's process group.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  std::array<std::string, 4> words = {"/bin/sh", "-c", kRemovalScript, path_};
  const std::array<char*, 5> argv = {words[0].data(), words[1].data(), words[2].data(),
                                     words[3].data()};
  const std::array<char*, 1> no_variables{};
  const int error =
      posix_spawn(&watchdog_, argv[0], &actions, &attributes, argv.data(), no_variables.data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  close(ends[0]);
  return error == 0 ? absl::OkStatus() : Invalid("cannot run /bin/sh: ", std::strerror(error));
}

void ScratchFolder::Remove() const {
  // The folder is first renamed, so that a thread that still writes can add no file to it.
  const fs::path removed = path_.string() + "-removed";
  std::error_code error;
  fs::rename(path_, removed, error);
  fs::remove_all(error ? path_ : removed, error);
}

ScratchFolder::~ScratchFolder() {
  Remove();
  if (lock_ >= 0) close(lock_);
  if (watchdog_pipe_ >= 0) close(watchdog_pipe_);
  if (watchdog_ != 0) waitpid(watchdog_, nullptr, 0);
}

}  // namespace kvtrain

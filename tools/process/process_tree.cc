#include "tools/process/process_tree.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

namespace kvtrain {
namespace {

// The first word after `name` in one of the kernel's files on a process.
std::string ProcessField(pid_t pid, const char* file, const std::string& name) {
  std::ifstream fields(absl::StrCat("/proc/", pid, "/", file));
  std::string word;
  while (fields >> word && word != name) continue;
  return fields >> word ? word : "";
}

bool HandlesSigterm(pid_t pid) {
  const uint64_t caught =
      std::strtoull(ProcessField(pid, "status", "SigCgt:").c_str(), nullptr, 16);
  return (caught >> (SIGTERM - 1) & 1) != 0;
}

std::vector<pid_t> WithDescendants(pid_t root) {
  std::vector<pid_t> pids = {root};
  for (size_t i = 0; i < pids.size(); ++i) {
    // Any of them may exit meanwhile.
    std::error_code error;
    std::filesystem::directory_iterator thread(absl::StrCat("/proc/", pids[i], "/task"), error);
    for (; !error && thread != end(thread); thread.increment(error)) {
      std::ifstream children(thread->path() / "children");
      for (pid_t child = 0; children >> child;) pids.push_back(child);
    }
  }
  return pids;
}

}  // namespace

ProcessTree::Activity ProcessTree::Sample() const {
  Activity activity;
  for (const pid_t pid : WithDescendants(child_)) {
    // The first counts calls to read, and the second also the pages of mapped files.
    for (const char* field : {"rchar:", "read_bytes:"}) {
      activity.bytes_read += std::strtoull(ProcessField(pid, "io", field).c_str(), nullptr, 10);
    }
    activity.stopped |= ProcessField(pid, "status", "State:") == "T";
  }
  return activity;
}

bool ProcessTree::Terminate(pid_t program) {
  if (HandlesSigterm(child_)) return kill(child_, SIGTERM) == 0;
  if (std::ranges::count(WithDescendants(child_), program) == 0 || !HandlesSigterm(program)) {
    return false;
  }
  program_ = program;
  return kill(program, SIGTERM) == 0;
}

void ProcessTree::EndIdleWrapper() {
  if (program_ == 0 || std::ranges::count(WithDescendants(child_), program_) > 0) return;
  program_ = 0;
  kill(child_, SIGTERM);
}

}  // namespace kvtrain

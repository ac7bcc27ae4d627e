#include "tools/launch/remote/copy_folder.h"

#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/shell_quoted.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "tools/process/run_command.h"

namespace kvtrain {
namespace {

// rsync splits this into words itself, and takes a doubled quote for a quote.
std::string RemoteShell(const std::vector<std::string>& command) {
  std::string text = "--rsh=";
  for (const std::string& word : command) {
    absl::StrAppend(&text, "'", absl::StrReplaceAll(word, {{"'", "''"}}), "' ");
  }
  return text;
}

std::string ExcludeFolder(const std::string& relative) {
  // Backslashes are special only in a pattern that has a wildcard.
  const bool wild = relative.find_first_of("*?[") != std::string::npos;
  return "--exclude=/" +
         (wild ? absl::StrReplaceAll(relative,
                                     {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}})
               : relative);
}

}  // namespace

absl::Status CopyWorkingFolder(const Cluster& cluster, const std::string& job_dir,
                               int& interruption) {
  const bool is_local = !job_dir.empty() && !blob::IsRemote(job_dir);
  const std::string inside = is_local ? std::filesystem::relative(job_dir).string() : "..";
  if (inside == ".") return Invalid("with --sync-dst-dir, --job-dir cannot be the working folder");
  // RHEL 8's rsync is older than --mkpath.
  const std::string make_folder =
      "--rsync-path=mkdir -p -- " + ShellQuoted(cluster.folder) + " && rsync";
  std::set<std::string> done;
  // One at a time, since the hosts may share the destination.
  for (const Host& host : cluster.hosts) {
    if (!done.insert(absl::StrCat(host.Login(), " ", host.port)).second) continue;
    std::vector<std::string> command = {"rsync", "--archive", "--protect-args", make_folder,
                                        RemoteShell(cluster.SshCommand(host))};
    if (inside != ".." && !inside.starts_with("../")) command.push_back(ExcludeFolder(inside));
    Host target = host;
    if (absl::StrContains(host.name, ':')) target.name = "[" + host.name + "]";
    command.insert(command.end(), {"./", absl::StrCat(target.Login(), ":", cluster.folder, "/")});
    KVTRAIN_TRY(Within("cannot copy this folder to " + host.name,
                       RunCommand(command, std::chrono::hours(24), &interruption).status()));
  }
  return absl::OkStatus();
}

}  // namespace kvtrain

#include <filesystem>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/export.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/job/job_folder.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "worker/report/progress.h"

#include <gflags/gflags.h>

DEFINE_string(out, "", "FILE: where export writes the values, as safetensors");

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

using checkpoint::Manifest;

// In a job's folder, the best checkpoint is the one that the run would have exported.
absl::StatusOr<fs::path> ChooseIn(const fs::path& folder, bool wants_best) {
  KVTRAIN_ASSIGN(std::vector<fs::path> found, checkpoint::Find(folder));
  if (found.empty()) {
    const fs::path checkpoints = folder / job_folder::kCheckpoints;
    if (const auto best = checkpoint::FindBest(checkpoints); best && wants_best) return *best;
    found = ListCheckpoints(checkpoints);
  }
  if (found.empty()) return Invalid("there is no checkpoint in ", folder.string());
  return found.front();
}

absl::Status VerifyModelFile(const std::string& path) {
  KVTRAIN_ASSIGN(const TensorFile file, TensorFile::Open(path));
  if (!HasModelChecksums(file)) return Invalid("it has no checksums to verify it by");
  KVTRAIN_TRY(VerifyModel(file));
  PrintLine(absl::StrCat(path, " is whole: ", FormatBytes(file.bytes().size())));
  return absl::OkStatus();
}

std::string DescribeFiles(const Manifest& manifest) {
  const std::vector<checkpoint::PartFile> files = manifest.Files();
  uint64_t bytes = 0;
  for (const checkpoint::PartFile& file : files) bytes += file.bytes;
  return absl::StrCat(FormatBytes(bytes), " in ", files.size(), " files");
}

absl::Status InspectCheckpoint(const fs::path& path) {
  KVTRAIN_ASSIGN(const Manifest manifest, Manifest::Read(path));
  PrintLine(absl::StrFormat("checkpoint  %s\nversion     %d\ncreated     %s\nsize        %s",
                            path.string(), checkpoint::kFormatVersion,
                            absl::CEscape(manifest.created), DescribeFiles(manifest)));
  PrintLine(absl::StrFormat("partitions  %d\nworkers     %d of %d", manifest.partitions.size(),
                            manifest.workers.size(), manifest.num_workers));
  for (const auto& [name, key] : manifest.keys) {
    const bool dense = key.spec.layout() == proto::KeySpec::DENSE;
    PrintLine(absl::StrCat("key         ", Quoted(name), ": ", key.Describe(),
                           dense ? "" : absl::StrCat(", ", key.rows, " rows")));
  }
  KVTRAIN_ASSIGN(std::string extra, checkpoint::ExtraIn(path, manifest, 0));
  constexpr size_t kMaxShown = 400;
  if (extra.size() > kMaxShown) extra = extra.substr(0, kMaxShown) + "...";
  std::erase_if(extra, [](unsigned char letter) { return letter < ' '; });
  PrintLine("extra       " + extra);
  return absl::OkStatus();
}

absl::Status VerifyCheckpoint(const fs::path& path) {
  KVTRAIN_ASSIGN(const Manifest manifest, Manifest::Read(path));
  absl::Status last_damage;
  for (const checkpoint::PartFile& file : manifest.Files()) {
    const absl::Status status = checkpoint::OpenVerifiedPart(path, file).status();
    if (status.ok()) continue;
    if (!last_damage.ok()) PrintError(last_damage);
    last_damage = status;
  }
  KVTRAIN_TRY(last_damage);
  PrintLine(absl::StrCat(path.string(), " is whole: ", DescribeFiles(manifest)));
  return absl::OkStatus();
}

absl::Status ExportCheckpoint(const fs::path& path) {
  std::error_code ignored;
  if (fs::equivalent(fs::absolute(FLAGS_out, ignored).parent_path(), path, ignored)) {
    return Invalid("--out is inside the checkpoint");
  }
  KVTRAIN_TRY(checkpoint::Export(path, FLAGS_out));
  PrintLine(absl::StrCat("exported ", path.string(), " to ", FLAGS_out));
  return absl::OkStatus();
}

absl::Status RunCheckpoint(const Arguments& arguments) {
  const std::string verb = arguments.positionals.empty() ? "" : arguments.positionals.front();
  const auto run = verb == "inspect"  ? InspectCheckpoint
                   : verb == "verify" ? VerifyCheckpoint
                   : verb == "export" ? ExportCheckpoint
                                      : nullptr;
  if (run == nullptr || arguments.positionals.size() != 2) {
    return Invalid("say inspect, verify or export, and then the checkpoint's folder");
  }
  if (FLAGS_out.empty() == (verb == "export"))
    return Invalid("export, and only it, needs --out FILE");
  const std::string& given = arguments.positionals[1];
  if (std::error_code ignored; verb == "verify" && fs::is_regular_file(given, ignored)) {
    return Within(given, VerifyModelFile(given));
  }
  KVTRAIN_ASSIGN(const fs::path path, ChooseIn(given, /*wants_best=*/verb == "export"));
  const absl::Status status = run(path);
  return absl::IsDataLoss(status) ? Invalid(status.message()) : status;
}

}  // namespace

Command CheckpointCommand() {
  return {"checkpoint",
          "Inspects, verifies or exports a checkpoint, or the newest in a folder of them.",
          "inspect DIR, verify DIR|MODEL_FILE, or export DIR --out FILE",
          {"out"},
          Command::Positionals::kTwo,
          RunCheckpoint};
}

}  // namespace kvtrain

#include <filesystem>

#include "absl/strings/str_format.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/chain.h"
#include "kvstore/checkpoint/copy.h"
#include "kvstore/checkpoint/export.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/format/model_checksums.h"
#include "kvstore/job/job_folder.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/commands/export_flags.h"
#include "worker/report/progress.h"

#include <gflags/gflags.h>

DEFINE_string(
    out, "",
    "PATH: the file where export writes the values, as safetensors; or the new folder for copy");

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
    KVTRAIN_ASSIGN(found, checkpoint::Find(checkpoints));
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
  return absl::StrCat(FormatBytes(manifest.Bytes()), " in ", manifest.Files().size(), " files");
}

absl::Status InspectCheckpoint(const fs::path& path) {
  KVTRAIN_ASSIGN(const Manifest manifest, Manifest::Read(path));
  PrintLine(absl::StrFormat("checkpoint  %s\nversion     %d\ncreated     %s\nsize        %s",
                            path.string(), manifest.version, absl::CEscape(manifest.created),
                            DescribeFiles(manifest)));
  const auto chain = checkpoint::Chain::Open(path);
  for (size_t age = 1; chain.ok() && age < (*chain)->links().size(); ++age) {
    const auto& [base, its_manifest] = (*chain)->links()[age];
    PrintLine(absl::StrCat("builds on   ", base.string(), ": ", DescribeFiles(its_manifest)));
  }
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
  return chain.status();
}

absl::Status VerifyCheckpoint(const fs::path& path) {
  KVTRAIN_ASSIGN(const auto chain, checkpoint::Chain::Open(path));
  const Manifest& manifest = chain->manifest();
  absl::Status last_damage;
  const auto verify = [&](const fs::path& folder, const checkpoint::PartFile& file) {
    const absl::Status status = checkpoint::VerifyPart(folder, file);
    if (status.ok()) return;
    if (!last_damage.ok()) PrintError(last_damage);
    last_damage = status;
  };
  for (const checkpoint::PartFile& file : manifest.Files()) verify(path, file);
  for (uint32_t partition = 0; partition < manifest.partitions.size(); ++partition) {
    for (size_t age = 1; age < chain->DepthOf(partition); ++age) {
      const auto& [base, its_manifest] = chain->links()[age];
      verify(base, its_manifest.partitions[partition]);
    }
  }
  KVTRAIN_TRY(last_damage);
  PrintLine(absl::StrCat(path.string(), " is whole: ", DescribeFiles(manifest),
                         manifest.has_base() ? ", and so is all that it builds on" : ""));
  return absl::OkStatus();
}

absl::Status CopyCheckpoint(const fs::path& path) {
  KVTRAIN_TRY(checkpoint::Copy(path, blob::Absolute(FLAGS_out)));
  PrintLine(absl::StrCat("copied ", path.string(), " to ", FLAGS_out));
  return absl::OkStatus();
}

absl::Status ExportCheckpoint(const fs::path& path) {
  std::error_code ignored;
  if (fs::equivalent(fs::absolute(FLAGS_out, ignored).parent_path(), path, ignored)) {
    return Invalid("--out is inside the checkpoint");
  }
  KVTRAIN_ASSIGN(const ExportType type, ReadExportType());
  KVTRAIN_TRY(checkpoint::Export(path, FLAGS_out, type));
  PrintLine(absl::StrCat("exported ", path.string(), " to ", FLAGS_out));
  return absl::OkStatus();
}

absl::Status RunCheckpoint(const Arguments& arguments) {
  const std::string verb = arguments.positionals.empty() ? "" : arguments.positionals.front();
  const auto run = verb == "inspect"  ? InspectCheckpoint
                   : verb == "verify" ? VerifyCheckpoint
                   : verb == "export" ? ExportCheckpoint
                   : verb == "copy"   ? CopyCheckpoint
                                      : nullptr;
  if (run == nullptr || arguments.positionals.size() != 2) {
    return Invalid("say inspect, verify, export or copy, and then the checkpoint's folder");
  }
  if (FLAGS_out.empty() == (verb == "export" || verb == "copy"))
    return Invalid("export and copy, and only they, need --out");
  if (arguments.Has("export_dtype") && verb != "export")
    return Invalid("only export takes --export-dtype");
  const std::string& given = arguments.positionals[1];
  if (const auto entry = blob::Stat(given); verb == "verify" && entry.ok() && !entry->is_folder) {
    return Within(given, VerifyModelFile(given));
  }
  KVTRAIN_ASSIGN(const fs::path path, ChooseIn(given, /*wants_best=*/verb == "export"));
  const absl::Status status = run(path);
  return absl::IsDataLoss(status) ? Invalid(status.message()) : status;
}

}  // namespace

Command CheckpointCommand() {
  return {"checkpoint",
          "Inspects, verifies, exports or copies a checkpoint, or the newest in a folder of them.",
          "inspect DIR, verify DIR|MODEL_FILE, export DIR --out FILE, or copy DIR --out NEW_DIR",
          {"out", "export_dtype"},
          Command::Positionals::kTwo,
          RunCheckpoint};
}

}  // namespace kvtrain

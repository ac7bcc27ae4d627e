// Times the saving of a table against a plain synced write of as many bytes.
//
//   save_table FOLDER [GIGABYTES]
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/blob/output_file.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/manifest.h"
#include "kvstore/kvstore.h"
#include "tools/launch/embedded_cluster.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

// With Adagrad's state and its id, a row takes 136 bytes.
constexpr size_t kDim = 16;
constexpr double kRowBytes = 2 * kDim * sizeof(float) + sizeof(uint64_t);
constexpr int kRepeats = 3;

absl::Status Fill(KVStore& kv, uint64_t rows) {
  KVTRAIN_ASSIGN(Table table, kv.table("t", {.dim = kDim,
                                             .optimizer = optim::Adagrad{},
                                             .init = TableOptions::Init::kUniform}));
  std::vector<uint64_t> ids(1 << 16);
  const std::vector<float> gradients(ids.size() * kDim, 0.5);
  for (uint64_t first = 0; first < rows; first += ids.size()) {
    std::iota(ids.begin(), ids.end(), first);
    KVTRAIN_TRY(table.push(ids, gradients));
  }
  return kv.barrier();
}

absl::Status WritePlainly(const fs::path& path, uint64_t bytes) {
  const std::string piece(1 << 20, 'x');
  KVTRAIN_ASSIGN(OutputFile file, OutputFile::Open(path, OutputFile::Mode::kTruncate));
  for (uint64_t done = 0; done < bytes; done += piece.size()) {
    KVTRAIN_TRY(file.Write(std::string_view(piece).substr(0, bytes - done)));
  }
  return file.Sync();
}

absl::Status Run(const fs::path& folder, double gigabytes) {
  if (!fs::create_directory(folder)) return Invalid(folder.string(), " must be a new folder");
  KVTRAIN_ASSIGN(const auto cluster,
                 EmbeddedCluster::Start({.workers = 1, .servers = 2}, std::chrono::minutes(5)));
  KVTRAIN_ASSIGN(const auto kv, create("dist_sync", cluster->ForWorker(0)));
  KVTRAIN_TRY(Fill(*kv, static_cast<uint64_t>(gigabytes * 1e9 / kRowBytes)));
  for (int i = 0; i < kRepeats; ++i) {
    Time start = Clock::now();
    KVTRAIN_TRY(kv->save(folder, {.whole = true}));
    const double saving = Seconds(Clock::now() - start);
    KVTRAIN_ASSIGN(const auto manifest, checkpoint::Manifest::Read(ListCheckpoints(folder).at(0)));
    uint64_t bytes = 0;
    for (const checkpoint::PartFile& file : manifest.Files()) bytes += file.bytes;
    fs::remove_all(folder);

    start = Clock::now();
    KVTRAIN_TRY(WritePlainly(folder / "plain", bytes));
    const double writing = Seconds(Clock::now() - start);
    fs::remove_all(folder);
    std::printf("%.2f GB: saved in %.2f s, written plainly in %.2f s, ratio %.2f\n",
                static_cast<double>(bytes) / 1e9, saving, writing, saving / writing);
  }
  return kv->close();
}

}  // namespace
}  // namespace kvtrain

int main(int argc, char** argv) {
  const absl::Status status = argc < 2 ? absl::InvalidArgumentError("usage: FOLDER [GIGABYTES]")
                                       : kvtrain::Run(argv[1], argc > 2 ? std::atof(argv[2]) : 2);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}

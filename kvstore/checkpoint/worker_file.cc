#include "kvstore/checkpoint/worker_file.h"

#include <algorithm>
#include <vector>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/client/catalog.h"
#include "kvstore/client/tensor_access.h"
#include "kvstore/format/saved_shard.h"

namespace kvtrain::checkpoint {
namespace {

constexpr const char* kExtraTensor = "extra";

absl::Status AppendResidual(const DeviceArray<float>& residual, ByteSink& sink) {
  std::vector<float> piece(std::min<size_t>(residual.size(), 1 << 18));
  for (size_t first = 0; first < residual.size(); first += piece.size()) {
    const auto values = std::span(piece).first(std::min(piece.size(), residual.size() - first));
    residual.device()->Download(residual.data() + first, values.size_bytes(), values.data());
    sink.Append(std::as_bytes(values));
  }
  return absl::OkStatus();
}

void AddKey(const Key& key, SafetensorsWriter& tensors) {
  const std::string prefix = EscapedName(key.layout.name()) + "/";
  tensors.AddCounters(prefix + "counters", {key.row_pushes, key.residual_dropped ? 1U : 0U});
  // The next push would discard a staged gradient's residual.
  if (key.staged) return;
  if (!key.loaded_residual.empty()) {
    tensors.AddVector(prefix + "residual", "F32", std::as_bytes(std::span(key.loaded_residual)));
  } else if (key.residual.size() > 0) {
    tensors.Add(prefix + "residual", "F32", {key.residual.size()},
                [&key](ByteSink& sink) { return AppendResidual(key.residual, sink); });
  }
}

absl::Status RestoreKey(const TensorFile& file, const std::string& saved_name, Key& key) {
  const std::string prefix = EscapedName(saved_name) + "/";
  if (file.ShapeOf(prefix + "counters").empty()) return absl::OkStatus();
  KVTRAIN_ASSIGN(const auto counters, file.BytesOf(prefix + "counters", "I64", {2}));
  key.row_pushes = LoadAt<uint64_t>(counters.data(), 0);
  key.residual_dropped = LoadAt<uint64_t>(counters.data(), 1) != 0;
  if (file.ShapeOf(prefix + "residual").empty()) return absl::OkStatus();
  KVTRAIN_ASSIGN(const float* residual, file.Floats(prefix + "residual", {key.layout.values()}));
  key.loaded_residual.assign(residual, residual + key.layout.values());
  return absl::OkStatus();
}

absl::StatusOr<std::string> ExtraOfFile(const std::filesystem::path& path, const TensorFile& file) {
  const auto text = file.BytesOf(kExtraTensor, "U8", file.ShapeOf(kExtraTensor));
  if (!text.ok()) return Damaged(path, "it has no extra");
  return std::string(reinterpret_cast<const char*>(text->data()), text->size());
}

}  // namespace

absl::StatusOr<WorkerFile> WriteWorkerFile(const std::filesystem::path& path, Catalog& catalog,
                                           const std::optional<std::string>& extra) {
  SafetensorsWriter tensors;
  const std::vector<Key*> keys = catalog.DeclaredKeys();
  for (const Key* key : keys) {
    if (!key->layout.is_internal()) AddKey(*key, tensors);
  }
  if (extra) tensors.AddVector(kExtraTensor, "U8", std::as_bytes(std::span(*extra)));
  KVTRAIN_ASSIGN(PartFile file, WritePart(path, tensors));
  for (const Key* key : keys) KVTRAIN_TRY(CheckDevice(key->residual.device()));
  return WorkerFile{std::move(file), extra.has_value()};
}

absl::StatusOr<std::string> LoadWorkerFile(const std::filesystem::path& checkpoint,
                                           const Manifest& manifest, uint32_t rank, bool with_state,
                                           Catalog& catalog) {
  const auto own = manifest.workers.find(rank);
  std::optional<TensorFile> file;
  if (with_state && own != manifest.workers.end()) {
    KVTRAIN_ASSIGN(file, OpenPart(checkpoint, own->second.file));
  }
  for (Key* key : catalog.DeclaredKeys()) {
    const std::string name = manifest.NameOf(key->layout.name());
    if (!manifest.keys.contains(name)) continue;
    key->ForgetResidual();
    key->staged.reset();
    key->residual_dropped = false;
    key->row_pushes = 0;
    if (file) KVTRAIN_TRY(Within(checkpoint, RestoreKey(*file, name, *key)));
  }
  if (file && own->second.has_extra) return ExtraOfFile(checkpoint / own->second.file.name, *file);
  return ExtraIn(checkpoint, manifest, rank);
}

absl::StatusOr<std::string> ExtraIn(const std::filesystem::path& checkpoint,
                                    const Manifest& manifest, uint32_t rank) {
  const PartFile* part = manifest.ExtraFor(rank);
  if (part == nullptr) return "null";
  KVTRAIN_ASSIGN(const TensorFile file, OpenVerifiedPart(checkpoint, *part));
  return ExtraOfFile(checkpoint / part->name, file);
}

}  // namespace kvtrain::checkpoint

#include "kvstore/format/model_checksums.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/format/hasher.h"
#include "kvstore/format/tensor_file.h"

namespace kvtrain {
namespace {

// A file with either key must have both, so that a damaged key name cannot turn the check off.
constexpr const char* kTensorChecksumsKey = "kvtrain_checksums";
constexpr const char* kHeaderChecksumKey = "kvtrain_header_checksum";

// The checksum leaves out offsets and white space, which another safetensors writer may change.
std::string HeaderChecksum(const std::vector<TensorExtent>& tensors,
                           std::map<std::string, std::string> metadata) {
  metadata.erase(kHeaderChecksumKey);
  nlohmann::json header = {{"__metadata__", metadata}};
  for (const TensorExtent& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}};
  }
  const std::string text = header.dump();
  Hasher hasher;
  hasher.Append(std::as_bytes(std::span(text)));
  return HexDigits(hasher.TakeDigest());
}

template <typename... Pieces>
absl::Status DamagedModel(const Pieces&... cause) {
  return Invalid("it is damaged, or was changed after its export: ", cause...);
}

bool HasChecksums(const std::map<std::string, std::string>& metadata) {
  return metadata.contains(kTensorChecksumsKey) || metadata.contains(kHeaderChecksumKey);
}

// `read` appends a tensor's bytes.
absl::Status VerifyTensors(
    std::map<std::string, std::string> metadata, const std::vector<TensorExtent>& tensors,
    uint64_t header_bytes, uint64_t file_bytes,
    absl::FunctionRef<absl::Status(const std::string& name, ByteSink& sink)> read) try {
  const std::string of_header = HeaderChecksum(tensors, metadata);
  if (metadata[kHeaderChecksumKey] != of_header) {
    return DamagedModel("its header does not match its checksum");
  }
  uint64_t size = sizeof(uint64_t) + header_bytes;
  for (const TensorExtent& tensor : tensors) size += tensor.bytes;
  if (size != file_bytes) return DamagedModel("it has ", file_bytes, " bytes, not ", size);
  const auto checksums = nlohmann::json::parse(metadata[kTensorChecksumsKey]);
  for (const TensorExtent& tensor : tensors) {
    Hasher hasher;
    KVTRAIN_TRY(read(tensor.name, hasher));
    if (checksums.at(tensor.name) != HexDigits(hasher.TakeDigest())) {
      return DamagedModel(Quoted(tensor.name), " does not match its checksum");
    }
  }
  return absl::OkStatus();
} catch (const nlohmann::json::exception&) {
  return DamagedModel("its checksums cannot be read");
}

}  // namespace

void AddModelChecksums(const std::vector<TensorExtent>& tensors,
                       const std::vector<uint64_t>& hashes,
                       std::map<std::string, std::string>& metadata) {
  auto checksums = nlohmann::json::object();
  for (size_t i = 0; i < tensors.size(); ++i) checksums[tensors[i].name] = HexDigits(hashes[i]);
  metadata[kTensorChecksumsKey] = checksums.dump();
  const std::string of_header = HeaderChecksum(tensors, metadata);
  metadata[kHeaderChecksumKey] = of_header;
}

bool HasModelChecksums(const TensorFile& file) { return HasChecksums(file.metadata()); }

absl::Status VerifyModel(const TensorFile& file) {
  if (!HasModelChecksums(file)) return absl::OkStatus();
  std::vector<TensorExtent> extents;
  for (const auto& [name, tensor] : file.tensors()) {
    extents.push_back({name, tensor.dtype, tensor.shape, tensor.bytes.size()});
  }
  return VerifyTensors(file.metadata(), extents, LoadAt<uint64_t>(file.bytes().data()),
                       file.bytes().size(), [&](const std::string& name, ByteSink& sink) {
                         file.ReadOnce(file.tensors().at(name).bytes, sink);
                         return absl::OkStatus();
                       });
}

absl::Status VerifyModel(const blob::Reader& file, const TensorIndex& index,
                         absl::FunctionRef<void()> on_progress) {
  if (!HasChecksums(index.metadata())) return absl::OkStatus();
  std::vector<TensorExtent> extents;
  for (const auto& [name, tensor] : index.tensors()) {
    extents.push_back({name, tensor.dtype, tensor.shape, tensor.extent.bytes});
  }
  uint64_t header_bytes = 0;
  KVTRAIN_TRY(file.ReadAt(0, std::as_writable_bytes(std::span(&header_bytes, 1))));
  constexpr uint64_t kPieceBytes = 8 << 20;
  std::vector<std::byte> piece;
  const auto read = [&](const std::string& name, ByteSink& sink) {
    const Extent extent = index.tensors().at(name).extent;
    for (uint64_t done = 0; done < extent.bytes; done += piece.size()) {
      piece.resize(std::min(kPieceBytes, extent.bytes - done));
      KVTRAIN_TRY(file.ReadAt(extent.offset + done, piece));
      sink.Append(piece);
      on_progress();
    }
    return absl::OkStatus();
  };
  return VerifyTensors(index.metadata(), extents, header_bytes, file.size(), read);
}

}  // namespace kvtrain

#include "kvstore/format/model_checksums.h"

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

bool HasModelChecksums(const TensorFile& file) {
  return file.metadata().contains(kTensorChecksumsKey) ||
         file.metadata().contains(kHeaderChecksumKey);
}

absl::Status VerifyModel(const TensorFile& file) try {
  if (!HasModelChecksums(file)) return absl::OkStatus();
  std::map<std::string, std::string> metadata = file.metadata();
  std::vector<TensorExtent> extents;
  uint64_t size = sizeof(uint64_t) + LoadAt<uint64_t>(file.bytes().data());
  for (const auto& [name, tensor] : file.tensors()) {
    extents.push_back({name, tensor.dtype, tensor.shape, tensor.bytes.size()});
    size += tensor.bytes.size();
  }
  if (metadata[kHeaderChecksumKey] != HeaderChecksum(extents, file.metadata())) {
    return DamagedModel("its header does not match its checksum");
  }
  if (size != file.bytes().size()) {
    return DamagedModel("it has ", file.bytes().size(), " bytes, not ", size);
  }
  const auto checksums = nlohmann::json::parse(metadata[kTensorChecksumsKey]);
  for (const auto& [name, tensor] : file.tensors()) {
    Hasher hasher;
    file.ReadOnce(tensor.bytes, hasher);
    if (checksums.at(name) != HexDigits(hasher.TakeDigest())) {
      return DamagedModel(Quoted(name), " does not match its checksum");
    }
  }
  return absl::OkStatus();
} catch (const nlohmann::json::exception&) {
  return DamagedModel("its checksums cannot be read");
}

}  // namespace kvtrain

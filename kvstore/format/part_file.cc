#include "kvstore/format/part_file.h"

#include <xxhash.h>

#include <algorithm>
#include <span>
#include <vector>

#include "kvstore/base/progress.h"
#include "kvstore/base/random_id.h"
#include "kvstore/base/status.h"
#include "kvstore/format/hasher.h"

namespace kvtrain::checkpoint {
namespace {

absl::Status CheckPartSize(const std::filesystem::path& path, uint64_t bytes,
                           const PartFile& part) {
  if (bytes == part.bytes) return absl::OkStatus();
  return Damaged(path, absl::StrCat("it has ", bytes, " bytes, not ", part.bytes));
}

absl::Status CheckPartHash(const std::filesystem::path& path, Hasher& hasher,
                           const PartFile& part) {
  const std::string checksum = HexDigits(hasher.TakeDigest());
  if (checksum == part.checksum) return absl::OkStatus();
  return Damaged(path, absl::StrCat("its checksum is ", checksum, ", not ", part.checksum));
}

}  // namespace

std::string ChecksumOf(std::string_view bytes) {
  return HexDigits(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string RandomName() { return HexDigits(RandomId()); }

absl::StatusOr<PartFile> WritePart(const std::filesystem::path& path, SafetensorsWriter& tensors) {
  KVTRAIN_ASSIGN(const uint64_t bytes, tensors.Seal());
  Hasher hasher;
  const absl::Status written = tensors.WriteFile(
      path, [&](std::string_view piece) { hasher.Append(std::as_bytes(std::span(piece))); });
  if (!written.ok()) return absl::InternalError(written.message());
  return PartFile{path.filename(), bytes, HexDigits(hasher.TakeDigest())};
}

absl::StatusOr<std::shared_ptr<const blob::Reader>> OpenPartReader(
    const std::filesystem::path& checkpoint, const PartFile& part) {
  const std::filesystem::path path = checkpoint / part.name;
  absl::StatusOr<std::shared_ptr<const blob::Reader>> file = blob::OpenReader(path);
  KVTRAIN_TRY(ReadError(path, file.status()));
  KVTRAIN_TRY(CheckPartSize(path, (*file)->size(), part));
  return file;
}

absl::Status VerifyPart(const std::filesystem::path& checkpoint, const PartFile& part) {
  const std::filesystem::path path = checkpoint / part.name;
  KVTRAIN_ASSIGN(const auto file, OpenPartReader(checkpoint, part));
  std::vector<std::byte> buffer(
      std::min<uint64_t>(part.bytes, blob::IsRemote(path) ? 8 << 20 : 256 << 10));
  Hasher hasher;
  for (uint64_t offset = 0; offset < part.bytes; offset += buffer.size()) {
    buffer.resize(std::min<uint64_t>(buffer.size(), part.bytes - offset));
    KVTRAIN_TRY(ReadError(path, file->ReadAt(offset, buffer)));
    hasher.Append(buffer);
    NoteProgress();
  }
  return CheckPartHash(path, hasher, part);
}

absl::StatusOr<TensorFile> OpenPart(const std::filesystem::path& checkpoint, const PartFile& part) {
  const std::filesystem::path path = checkpoint / part.name;
  absl::StatusOr<TensorFile> file = TensorFile::Open(path);
  if (absl::IsInvalidArgument(file.status())) {
    return Damaged(path, std::string(file.status().message()));
  }
  KVTRAIN_TRY(ReadError(path, file.status()));
  KVTRAIN_TRY(CheckPartSize(path, file->bytes().size(), part));
  return file;
}

absl::StatusOr<TensorFile> OpenVerifiedPart(const std::filesystem::path& checkpoint,
                                            const PartFile& part) {
  KVTRAIN_ASSIGN(TensorFile file, OpenPart(checkpoint, part));
  constexpr size_t kPieceBytes = 1 << 20;
  Hasher hasher;
  for (std::span rest = file.bytes(); !rest.empty(); NoteProgress()) {
    const size_t count = std::min(rest.size(), kPieceBytes);
    hasher.Append(rest.first(count));
    rest = rest.subspan(count);
  }
  KVTRAIN_TRY(CheckPartHash(checkpoint / part.name, hasher, part));
  return file;
}

absl::Status Damaged(const std::filesystem::path& file, const std::string& cause) {
  return absl::DataLossError(absl::StrCat(file.string(), " is damaged: ", cause));
}

absl::Status ReadError(const std::filesystem::path& file, const absl::Status& status) {
  if (status.ok()) return status;
  if (absl::IsNotFound(status)) return Damaged(file, "it is missing");
  if (!blob::IsRemote(file)) return Damaged(file, std::string(status.message()));
  return absl::InternalError(status.message());
}

}  // namespace kvtrain::checkpoint

#include "kvstore/format/part_file.h"

#include <xxhash.h>

#include <algorithm>
#include <random>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/format/hasher.h"

namespace kvtrain::checkpoint {

std::string ChecksumOf(std::string_view bytes) {
  return HexDigits(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string RandomName() {
  std::random_device random;
  return HexDigits(std::uniform_int_distribution<uint64_t>()(random));
}

absl::StatusOr<PartFile> WritePart(const std::filesystem::path& path, SafetensorsWriter& tensors) {
  KVTRAIN_ASSIGN(const uint64_t bytes, tensors.Seal());
  Hasher hasher;
  const absl::Status written = tensors.WriteFile(
      path, [&](std::string_view piece) { hasher.Append(std::as_bytes(std::span(piece))); });
  if (!written.ok()) return absl::InternalError(written.message());
  return PartFile{path.filename(), bytes, HexDigits(hasher.TakeDigest())};
}

absl::StatusOr<TensorFile> OpenPart(const std::filesystem::path& checkpoint, const PartFile& part) {
  const std::filesystem::path path = checkpoint / part.name;
  absl::StatusOr<TensorFile> file = TensorFile::Open(path);
  if (!file.ok()) return Damaged(path, std::string(file.status().message()));
  if (file->bytes().size() == part.bytes) return file;
  return Damaged(path, absl::StrCat("it has ", file->bytes().size(), " bytes, not ", part.bytes));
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
  const std::string checksum = HexDigits(hasher.TakeDigest());
  if (checksum == part.checksum) return file;
  return Damaged(checkpoint / part.name,
                 absl::StrCat("its checksum is ", checksum, ", not ", part.checksum));
}

absl::Status Damaged(const std::filesystem::path& file, const std::string& cause) {
  return absl::DataLossError(absl::StrCat(file.string(), " is damaged: ", cause));
}

}  // namespace kvtrain::checkpoint

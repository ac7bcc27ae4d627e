// A checkpoint's table of contents. docs/checkpoints.md specifies it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/format/part_file.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain::checkpoint {

constexpr int kFormatVersion = 2;
constexpr const char* kManifestName = "manifest.json";

// Release 0.1 saved the parameters of a model from torch.compile under keys with "_orig_mod." in
// them. This gives the name that such a parameter has in the model itself.
std::string PlainName(const std::string& key);

struct SavedKey {
  // Keeps only the fields of `spec` that decide how the values are stored.
  static SavedKey Of(const proto::KeySpec& spec);

  bool StoredAs(const SavedKey& other) const;
  // As in "dense fp32 [3, 4]".
  std::string Describe() const;

  proto::KeySpec spec;
  uint64_t rows = 0;
};

struct WorkerFile {
  PartFile file;
  // False for a worker that had run out of data and was waiting in `join`.
  bool has_extra = false;
};

// Each server and worker also reports what it has saved as a partial manifest.
struct Manifest {
  // The checkpoint that the deltas in this one build on. It is in the same folder.
  struct Base {
    std::string name;
    // Of its manifest.
    std::string checksum;
  };
  // The keys take most of the time that a large manifest takes to read.
  enum class Keys : uint8_t { kRead, kSkip };

  // Returns DataLoss for a damaged manifest, and InvalidArgument for one of a later version.
  static absl::StatusOr<Manifest> Read(const std::filesystem::path& checkpoint,
                                       Keys keys = Keys::kRead);
  static absl::StatusOr<Manifest> Parse(const std::string& text, Keys keys = Keys::kRead);
  // The text is always of the latest version.
  std::string ToText() const;

  // Adds the keys, rows and files of a partial manifest.
  void Merge(const Manifest& partial);

  // The name under which a declared key is saved, or else `declared` itself.
  std::string NameOf(const std::string& declared) const;
  // Where the key's values are in this checkpoint.
  absl::StatusOr<KeyLayout> LayoutOf(const std::string& key) const;
  // The file that holds the extra for `rank`: its own or the lowest rank's. Null if none has one.
  const PartFile* ExtraFor(uint32_t rank) const;
  std::vector<PartFile> Files() const;
  // The size of those files.
  uint64_t Bytes() const;
  bool has_base() const { return !base.name.empty(); }

  std::string created;
  uint32_t num_workers = 0;
  std::map<std::string, SavedKey> keys;
  // Set by Parse: the keys whose PlainName is another, by that name.
  std::map<std::string, std::string> compiled_keys;
  std::vector<PartFile> partitions;
  // The workers' files, by rank.
  std::map<uint32_t, WorkerFile> workers;
  Base base;
  // These two are set by Parse.
  int version = kFormatVersion;
  std::string checksum;
};

}  // namespace kvtrain::checkpoint

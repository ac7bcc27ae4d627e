// What the worker that leads a save or a load asks of each partition.
#pragma once

#include <filesystem>
#include <string>

namespace kvtrain::checkpoint {

// A request's `task` is one of these, followed by a folder's absolute path.
enum class CheckpointOp : char {
  // The result is a Manifest of the partition's keys.
  kList = 'k',
  // Writes the partition's file into the unpublished checkpoint. The result is a Manifest of the
  // keys and the file.
  kWrite = 'w',
  // Verifies the files from which the partition would load, without changing it.
  kCheck = 'c',
  // kLoad and kLoadValues go in a LOAD request, and the others in USE_FILES.
  kLoad = 'l',
  kLoadValues = 'v',
};

inline std::string EncodeCheckpointOp(CheckpointOp task, const std::filesystem::path& folder) {
  return static_cast<char>(task) + folder.string();
}

}  // namespace kvtrain::checkpoint

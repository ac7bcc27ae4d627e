// The command line. gflags defines, checks and describes the flags. Its own parser knows neither
// subcommands nor repeated flags, and exits with the wrong status, so the parsing is here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvtrain {

struct Arguments {
  struct Flag {
    // The name as gflags has it, with underscores.
    std::string name;
    std::string value;
  };

  bool Has(const std::string& name) const { return !All(name).empty(); }
  std::vector<std::string> All(const std::string& name) const;

  template <typename T>
  std::optional<T> IfGiven(const std::string& name, T value) const {
    return Has(name) ? std::optional(value) : std::nullopt;
  }

  std::string command;
  std::vector<Flag> flags;
  std::vector<std::string> positionals;
  bool wants_help = false;
};

struct Command {
  // The positional arguments that a command takes: at most none, one or two, or another program's
  // whole command line.
  enum class Positionals : uint8_t { kNone, kOne, kTwo, kCommandLine };

  const char* name;
  const char* summary;
  const char* usage;
  std::vector<std::string> flags;
  Positionals positionals;
  absl::Status (*run)(const Arguments& arguments);
};

// Also sets the FLAGS_ variables.
absl::StatusOr<Arguments> ParseArguments(const Command& command, std::span<const std::string> args);

std::string HelpFor(const Command& command);

// "--batch-size" for "batch_size".
std::string Spelled(const std::string& flag);

absl::Status CheckRange(const std::string& flag, int64_t value, int64_t minimum, int64_t maximum);

}  // namespace kvtrain

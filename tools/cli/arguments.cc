#include "tools/cli/arguments.h"

#include <gflags/gflags.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

std::string FlagName(const std::string& spelling) {
  if (spelling == "-n") return "workers";
  if (spelling == "-s") return "servers";
  if (spelling == "-H") return "hostfile";
  if (!absl::StartsWith(spelling, "--")) return "";
  return absl::StrReplaceAll(spelling.substr(2), {{"-", "_"}});
}

const char* DescribeType(const std::string& type) {
  if (type == "bool") return "true or false";
  if (type == "double") return "a number";
  return absl::StartsWith(type, "uint") ? "a whole number from 0 up" : "a whole number";
}

// Takes the flag at the front of `args`, and its value.
absl::StatusOr<Arguments::Flag> TakeFlag(const Command& command,
                                         std::span<const std::string>& args) {
  const std::string& arg = args.front();
  args = args.subspan(1);
  const size_t equals = arg.find('=');
  const std::string spelling = arg.substr(0, equals);
  Arguments::Flag flag{FlagName(spelling)};
  if (std::find(command.flags.begin(), command.flags.end(), flag.name) == command.flags.end()) {
    return Invalid("unknown flag ", Quoted(spelling), "; see `kvtrain ", command.name, " --help`");
  }

  const std::string type = gflags::GetCommandLineFlagInfoOrDie(flag.name.c_str()).type;
  if (equals != std::string::npos) {
    flag.value = arg.substr(equals + 1);
  } else if (type == "bool") {
    flag.value = "true";
  } else if (args.empty() || absl::StartsWith(args.front(), "--")) {
    return Invalid(spelling, " needs a value");
  } else {
    flag.value = args.front();
    args = args.subspan(1);
  }
  // An unset shell variable must not pass for a flag that was left out.
  if (flag.value.empty()) return Invalid(spelling, " needs a value");
  if (gflags::SetCommandLineOption(flag.name.c_str(), flag.value.c_str()).empty()) {
    return Invalid(spelling, " takes ", DescribeType(type), ", not ", Quoted(flag.value));
  }
  return flag;
}

}  // namespace

std::vector<std::string> Arguments::All(const std::string& name) const {
  std::vector<std::string> values;
  for (const Flag& flag : flags) {
    if (flag.name == name) values.push_back(flag.value);
  }
  return values;
}

absl::StatusOr<Arguments> ParseArguments(const Command& command,
                                         std::span<const std::string> args) {
  Arguments parsed{command.name};
  while (!args.empty()) {
    const std::string& arg = args.front();
    const bool is_flag = absl::StartsWith(arg, "-") && arg != "--";
    if (arg == "--help" || arg == "-h") {
      parsed.wants_help = true;
      break;
    }
    if (is_flag) {
      KVTRAIN_ASSIGN(parsed.flags.emplace_back(), TakeFlag(command, args));
    } else if (command.positionals == Command::Positionals::kCommandLine) {
      parsed.positionals.assign(args.begin() + (arg == "--" ? 1 : 0), args.end());
      break;
    } else if (parsed.positionals.size() < static_cast<size_t>(command.positionals)) {
      parsed.positionals.push_back(arg);
      args = args.subspan(1);
    } else {
      return Invalid("unexpected argument ", Quoted(arg),
                     "; a flag takes one value, so put a glob in quotes");
    }
  }
  return parsed;
}

std::string HelpFor(const Command& command) {
  std::string help = absl::StrCat("usage: kvtrain ", command.name, " ", command.usage, "\n\n",
                                  command.summary, "\n\n");
  for (const std::string& name : command.flags) {
    // A description starts with the name of its value, as in "FILE: ...", unless it has none.
    const gflags::CommandLineFlagInfo info = gflags::GetCommandLineFlagInfoOrDie(name.c_str());
    std::string flag = Spelled(name);
    std::string description = info.description;
    if (info.type != "bool") {
      const size_t colon = description.find(": ");
      absl::StrAppend(&flag, " ", description.substr(0, colon));
      description.erase(0, colon + 2);
    }
    absl::StrAppendFormat(&help, "  %-26s %s\n", flag, description);
  }
  return help;
}

std::string Spelled(const std::string& flag) {
  return "--" + absl::StrReplaceAll(flag, {{"_", "-"}});
}

absl::Status CheckRange(const std::string& flag, int64_t value, int64_t minimum, int64_t maximum) {
  if (value >= minimum && value <= maximum) return absl::OkStatus();
  return Invalid(Spelled(flag), " must be from ", minimum, " to ", maximum, ", not ", value);
}

}  // namespace kvtrain

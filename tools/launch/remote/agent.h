// `kvtrain agent` runs one of a job's processes on another host. It takes its orders on standard
// input, so neither a shell nor a list of processes ever sees arguments or the secret. It kills the
// process when that input closes or falls silent.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/time.h"

namespace kvtrain {

struct AgentOrders {
  // As the agent reads them.
  std::string ToText() const;

  std::vector<std::string> argv;
  std::map<std::string, std::string> environment;
  std::string folder;
  // The file must hold the mark, unless it is empty.
  std::string mark_file;
  std::string mark;
  // How long the input may be silent.
  Duration patience{};
};

// Lines that may follow the orders. The last is followed by the id of the worker's program, or 0.
constexpr const char* kAgentStillHere = "here\n";
constexpr const char* kAgentInspect = "inspect\n";
constexpr const char* kAgentTerminate = "terminate ";

// The agent's own lines on standard error. The first two are followed by a number: the process's
// id, and the status that waitpid gave.
constexpr const char* kAgentStarted = "kvtrain: agent: started ";
constexpr const char* kAgentEnded = "kvtrain: agent: ended ";
// These two answer kAgentInspect. The first is followed by the count of bytes read.
constexpr const char* kAgentRunning = "kvtrain: agent: running ";
constexpr const char* kAgentStopped = "kvtrain: agent: stopped";
constexpr const char* kAgentUnheeded = "kvtrain: agent: SIGTERM has no handler";

absl::Status RunAgent();

}  // namespace kvtrain

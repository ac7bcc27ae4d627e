// How the command reports trouble. A launcher knows its children's reports by these prefixes.
#pragma once

#include <cstdio>
#include <string>

#include "absl/status/status.h"

namespace kvtrain {

constexpr const char* kErrorPrefix = "kvtrain: error: ";
constexpr const char* kWarningPrefix = "kvtrain: warning: ";
// A role's first line of output, before its address.
constexpr const char* kListeningPrefix = "listening on ";

// 2 is for wrong usage and bad input, and 1 for a job that failed.
constexpr int kExitBadInput = 2;
int ExitStatusOf(const absl::Status& status);

// These print a line to standard error.
void PrintError(const absl::Status& status);
void PrintWarning(const std::string& warning);

// Prints to standard output, and flushes it.
void PrintLine(const std::string& line);
void PrintLineTo(FILE* stream, const std::string& line);

class OutputQueue;

// From now on the functions above print through `queue`, or directly if that is null.
void PrintThrough(OutputQueue* queue);

}  // namespace kvtrain

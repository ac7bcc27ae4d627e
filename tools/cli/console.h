// The command's output. A launcher recognises its children's errors and warnings by these prefixes.
#pragma once

#include <cstdio>
#include <string>

#include "absl/status/status.h"

namespace kvtrain {

constexpr const char* kErrorPrefix = "kvtrain: error: ";
constexpr const char* kWarningPrefix = "kvtrain: warning: ";
// A scheduler's or server's first line of output is this prefix and its address.
constexpr const char* kListeningPrefix = "listening on ";

// The exit status for wrong usage and bad input. A job that failed gives 1.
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

#pragma once

#include "tools/cli/arguments.h"

namespace kvtrain {

Command TrainCommand();
Command LaunchCommand();
Command SchedulerCommand();
Command ServerCommand();
Command StatusCommand();
Command BenchCommand();

}  // namespace kvtrain

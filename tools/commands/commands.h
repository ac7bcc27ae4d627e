#pragma once

#include "tools/cli/arguments.h"

namespace kvtrain {

Command TrainCommand();
Command PredictCommand();
Command EvaluateCommand();
Command ServeCommand();
Command LaunchCommand();
Command SchedulerCommand();
Command ServerCommand();
Command StatusCommand();
Command ScaleCommand();
Command CheckpointCommand();
Command BenchCommand();
Command DiagnoseCommand();
Command AgentCommand();

}  // namespace kvtrain

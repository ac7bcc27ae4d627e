#include "tools/commands/commands.h"

namespace kvtrain {

Command CheckpointCommand() {
  return {"checkpoint",
          "Inspects, verifies or exports a checkpoint.",
          "inspect|verify|export DIR",
          {},
          Command::Words::kTwo,
          [](const Arguments& /*arguments*/) { return absl::UnimplementedError("not built"); }};
}

}  // namespace kvtrain

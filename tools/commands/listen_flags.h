// Where a scheduler or a server listens: --bind, --port, --advertise and --metrics-port.
#pragma once

#include <gflags/gflags.h>

#include <memory>
#include <string>

#include "kvstore/job/environment.h"
#include "kvstore/transport/listener.h"
#include "tools/cli/arguments.h"
#include "tools/observe/metrics.h"

DECLARE_string(advertise);

namespace kvtrain {

// `scheduler` is the scheduler's address, if it is known. `usual_port` applies without --port.
absl::StatusOr<ListenOptions> ReadListenOptions(const Arguments& arguments,
                                                const Environment& settings,
                                                const std::string& scheduler, int usual_port);

// Starts serving metrics on the host of `listen`. Returns null without --metrics-port.
absl::StatusOr<std::unique_ptr<MetricsServer>> ServeMetrics(const Arguments& arguments,
                                                            const ListenOptions& listen);

}  // namespace kvtrain

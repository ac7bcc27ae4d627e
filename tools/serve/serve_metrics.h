#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "kvstore/base/time.h"
#include "tools/serve/route.h"
#include "worker/predict/snapshot.h"

namespace kvtrain::serve {

// The Prometheus metrics of `kvtrain serve`. docs/serving.md lists them. Thread-safe.
class ServeMetrics {
 public:
  ServeMetrics();
  ~ServeMetrics();

  void CountResponse(const Route& route, int status, Duration latency);
  void CountRows(size_t rows);
  void CountUpdate(bool applied);

  // `served` may be null.
  std::string Page(const Snapshot* served) const;

 private:
  struct Families;

  const std::unique_ptr<Families> families_;
};

}  // namespace kvtrain::serve

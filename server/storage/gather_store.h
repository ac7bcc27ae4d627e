#pragma once

#include <cstddef>

#include "server/storage/store.h"

namespace kvtrain {

// The latest round of an all_gather: the workers' frames side by side, where other stores sum them.
// Checkpoints leave it out, and a snapshot carries it as what Read gives and Load takes.
class GatherStore final : public Store {
 public:
  // `arena` may be null.
  GatherStore(size_t workers, Arena* arena) : workers_(workers), arena_(arena) {}

  absl::Status CheckValues(Encoding encoding, const Bytes& frame) const override;
  absl::Status CheckIds(const Bytes& /*ids*/) const override { return absl::OkStatus(); }

  absl::Status Load(const Bytes& frame, Scratch& scratch) override;
  absl::Status Apply(const Round& round, Scratch& scratch) override;
  double SquaredNorm(const Round& /*round*/, Scratch& /*scratch*/) const override { return 0; }
  absl::Status Write(const proto::Write& write, const Bytes& frame) override;
  Bytes Read(const PullSpec& pull, const Bytes& ids, uint64_t view_version,
             proto::Reply& reply) override;

  size_t rows() const override { return 0; }
  ShardImage Cut(Cutting /*purpose*/) override { return {}; }
  absl::Status BeginRestore(const ShardImage& image, Restoring what) override;

 private:
  const size_t workers_;
  Arena* const arena_;
  Bytes latest_;
};

}  // namespace kvtrain

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvstore/client/key.h"
#include "kvstore/client/operation.h"
#include "kvstore/client/table_order.h"
#include "kvstore/membership/member_core.h"
#include "kvstore/options.h"

namespace kvtrain {

class CollectionClient;
class Lookup;

// A worker's keys and their settings. It checks the arguments of calls and turns them into
// operations, so that a wrong call sends nothing and cannot leave workers in different rounds. It
// does no I/O, and is used by one thread at a time.
class Catalog {
 public:
  using Prepared = absl::StatusOr<std::shared_ptr<Operation>>;
  using Keys = std::vector<std::string>;

  Catalog(proto::KeySpec::Mode mode, Options options, const Assignment& assignment);

  // A declaration takes two operations. The claim goes to the key's first partition alone, which
  // refuses a worker that disagrees with an earlier one before anything else has changed. If the
  // claim succeeds, Init must follow; if either fails, Forget.
  Prepared ClaimKey(std::string_view name, ConstTensor value, const InitOptions& options);
  Prepared ClaimTable(std::string_view name, const TableOptions& options);
  Prepared Init(std::string_view name, ConstTensor value, bool replace = false);
  // Declares the key of an all_gather, which needs no Init.
  Prepared ClaimTag(std::string_view tag);
  void Forget(std::string_view name);

  // A collection's tables have been declared, so workers cannot disagree on it, and it needs no
  // claim. Its client lives as long as the catalog.
  Prepared DeclareCollection(const Keys& names);
  absl::StatusOr<CollectionClient*> OpenCollection(const Keys& names);
  // A null `lookup` is "no gradient".
  Prepared PushCollection(CollectionClient& collection, const Lookup* lookup,
                          std::span<const float> gradient, const PushOptions& options);
  TableOrder& table_order() { return table_order_; }

  absl::Status SetOptimizer(const optim::Optimizer& optimizer, const Keys& names);
  absl::Status SetLearningRate(double lr, const Keys& names);
  absl::Status SetCompression(const Compression& compression, const Keys& names);

  // Returns operations that send the servers the optimizer settings which no push has carried yet.
  // With `only_first`, it does so only for keys that cannot take another worker's push without
  // them.
  std::vector<std::shared_ptr<Operation>> Announce(bool only_first);

  absl::Status DropResiduals(const Keys& names);

  // With `out`, a push to a dense key is also a pull.
  Prepared Push(std::string_view name, const std::optional<ConstTensor>& gradient,
                const PushOptions& options, const std::optional<Tensor>& out = std::nullopt);
  Prepared Stage(std::string_view name, ConstTensor gradient, int priority);
  Prepared Stage(std::string_view name, const RowSparse& gradient, int priority);
  Prepared PushStaged(std::string_view name, const PushOptions& options, double scale,
                      const std::optional<Tensor>& out);
  Prepared MeasureStaged(std::string_view name, const PushOptions& options, double scale,
                         double& squared_norm);
  Prepared Pull(std::string_view name, Tensor out, const PullOptions& options);
  Prepared PushRows(std::string_view name, const std::optional<RowSparse>& gradient,
                    const PushOptions& options);
  Prepared PullRows(std::string_view name, std::span<const uint64_t> ids, Tensor out,
                    const PullOptions& options, bool create);
  // A pull of all of a table's rows, or of their number, as a RowOperation.
  Prepared PullAllRows(std::string_view name, proto::Pull::Subject subject);
  // An operation with no key, and a part for each partition.
  std::shared_ptr<Operation> Control(proto::Request::Action action) const;

  // Takes note of what encoding a dense gradient has found, and warns if that is amiss.
  void NoteEncoded(Key& key, const Codec& codec, const EncodeCounts& counts);
  uint64_t nonfinite_blocks() const { return nonfinite_blocks_; }
  // Whether any push has brought a gradient for an optimizer.
  bool has_trained() const { return has_trained_; }
  std::vector<Key*> DeclaredKeys();
  absl::StatusOr<Key*> FindKey(std::string_view name);
  // Any thread may read these.
  const Options& options() const { return options_; }

 private:
  struct Entry {
    Key key;
    bool declared = false;
    // Whether settings for all keys reach this one.
    bool shares_optimizer = true;
    bool shares_compression = true;
    // The settings with which a table was first declared.
    std::optional<optim::Optimizer> declared_optimizer;
    Compression declared_compression;
    // Pools of operations. Pushes and pulls have their own, since their buffers differ in size.
    std::vector<std::shared_ptr<Operation>> pushes;
    std::vector<std::shared_ptr<Operation>> pulls;
    // For a collection, or for a table that has been opened as a collection of one.
    std::shared_ptr<CollectionClient> collection;
  };

  proto::KeySpec CommonSpec(std::string_view name, bool reduction) const;
  absl::StatusOr<Entry*> Add(std::string_view name, const proto::KeySpec& spec);
  absl::StatusOr<Entry*> Find(std::string_view name);
  absl::StatusOr<Entry*> FindRows(std::string_view name);
  absl::StatusOr<std::vector<Key*>> FindTables(const Keys& names);
  absl::Status CheckHasOptimizer(const Key& key) const;
  void NotePush(Key& key, const PushSpec& push);
  // The named entries or, with no names, those that have `shares` set.
  absl::StatusOr<std::vector<Entry*>> Select(const Keys& names, bool Entry::*shares);

  const proto::KeySpec::Mode mode_;
  const Options options_;
  const uint32_t rank_;
  const bool alone_;
  const size_t partitions_;

  std::map<std::string, Entry, std::less<>> entries_;
  TableOrder table_order_;
  uint64_t next_key_id_ = 0;
  // The settings for all keys.
  std::optional<OptimizerSetting> setting_;
  std::optional<Compression> compression_;
  uint64_t nonfinite_blocks_ = 0;
  bool has_trained_ = false;
};

}  // namespace kvtrain

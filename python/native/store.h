#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "kvstore/kvstore.h"
#include "python/native/array.h"
#include "tools/launch/embedded_cluster.h"

namespace kvtrain::python {

// Pulls under way, and the memory that they write to.
struct Transfer {
  bool done() const;

  std::vector<Array> outs;
  // None, or one for each output. See PushOptions::checksum.
  std::vector<uint64_t> checksums;
  // Destroyed first, which waits for the pulls.
  std::vector<Future> futures;
};

// Owns a store, and for the type "local" its scheduler and server. Its methods need the GIL. A
// forked child has none of the store's threads, so there nothing is used, waited for or freed.
class Store {
 public:
  Store(const std::string& type, Options options);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  bool forked() const;
  uint64_t seed() const { return seed_; }
  // Raises in a forked child.
  KVStore& kv() const;

  // Takes a transfer that nobody waits for, and keeps it until it is done.
  void Adopt(std::unique_ptr<Transfer> transfer);

 private:
  struct Owned {
    std::vector<std::unique_ptr<Transfer>> orphans;
    std::unique_ptr<EmbeddedCluster> cluster;
    std::unique_ptr<KVStore> kv;
  };

  const pid_t process_;
  const uint64_t seed_;
  std::unique_ptr<Owned> owned_ = std::make_unique<Owned>();
};

// Futures that may be dropped without waiting. One thread may use it at a time.
class Pending {
 public:
  // The caller fills transfer().
  explicit Pending(std::shared_ptr<Store> store);
  // `start` runs without the GIL. Raises if it refuses the call.
  Pending(std::shared_ptr<Store> store, Array out, absl::FunctionRef<Future(Tensor)> start);
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending();

  Transfer& transfer() { return *transfer_; }
  // Without `blocks`, outputs on a GPU are complete only in the order of their streams.
  void Wait(bool blocks);
  bool Done();

 private:
  const std::shared_ptr<Store> store_;
  std::unique_ptr<Transfer> transfer_;
  bool completed_ = false;
};

}  // namespace kvtrain::python
